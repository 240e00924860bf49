"""The pure functions that the trainer compiles."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax


class TrainState(NamedTuple):
    """The model's variables and the optimizer's state."""

    variables: Any
    optimizer: Any

    @classmethod
    def start(cls, variables: Any, optimizer: optax.GradientTransformation) -> "TrainState":
        return cls(variables, optimizer.init(variables["params"]))


def train_step(
    state: TrainState,
    batch: Mapping[str, jax.Array],
    key: jax.Array,
    step: jax.Array,
    *,
    model: nn.Module,
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, dict[str, jax.Array]]:
    """Takes one step down the cross-entropy. Its randomness depends only on `key` and `step`."""
    images, labels = batch["image"], batch["label"]
    chex.assert_shape(labels, images.shape[:1])

    def loss_of(params: Any) -> tuple[jax.Array, tuple[jax.Array, Any]]:
        # Under jit a BatchNorm averages over the whole batch, however it is sharded.
        logits, statistics = model.apply(
            {**state.variables, "params": params},
            images,
            train=True,
            rngs={"dropout": jax.random.fold_in(key, step)},
            mutable="batch_stats",
        )
        logits = jnp.asarray(logits, float)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return loss, (logits, statistics)

    params = state.variables["params"]
    (loss, (logits, statistics)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    metrics = {
        "loss": loss,
        "top1": 100 * jnp.mean(jnp.argmax(logits, axis=-1) == labels),
        "gradient_norm": optax.tree.norm(gradients),
    }
    variables = {**statistics, "params": optax.apply_updates(params, updates)}
    return TrainState(variables, optimizer_state), metrics
