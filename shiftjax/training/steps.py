"""The pure functions that the trainer compiles."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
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
    objective: Callable[..., tuple[jax.Array, dict[str, jax.Array]]],
    optimizer: optax.GradientTransformation,
) -> tuple[TrainState, dict[str, jax.Array]]:
    """Takes one step down a task's loss. Its randomness depends only on `key` and `step`."""

    def loss_of(params: Any) -> tuple[jax.Array, tuple[Any, Any]]:
        # Under jit a BatchNorm averages over the whole batch, however it is sharded.
        (loss, metrics), statistics = nn.apply(objective, model, mutable="batch_stats")(
            {**state.variables, "params": params},
            batch,
            rngs={"dropout": jax.random.fold_in(key, step)},
        )
        return loss, (metrics, statistics)

    params = state.variables["params"]
    (loss, (metrics, statistics)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    metrics = {"loss": loss, **metrics, "gradient_norm": optax.tree.norm(gradients)}
    variables = {**statistics, "params": optax.apply_updates(params, updates)}
    return TrainState(variables, optimizer_state), metrics
