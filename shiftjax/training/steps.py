"""The pure functions that the trainer compiles."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

Batch = Mapping[str, jax.Array]
Metrics = dict[str, jax.Array]
# Tells by its path whether a parameter stays as it is.
Frozen = Callable[[tuple[str, ...]], bool]


class TrainState(NamedTuple):
    """The model's variables, the optimizer's state and, if kept, the variables' moving average."""

    variables: Any
    optimizer: Any
    ema: Any = None

    @classmethod
    def start(
        cls,
        variables: Any,
        optimizer: optax.GradientTransformation,
        ema: bool = False,
        frozen: Frozen | None = None,
    ) -> "TrainState":
        average = jax.tree.map(jnp.copy, variables) if ema else None
        return cls(variables, optimizer.init(_learnt(variables["params"], frozen)), average)

    @property
    def evaluated(self) -> Any:
        """The variables that are measured and loaded."""
        return self.variables if self.ema is None else self.ema

    @property
    def parts(self) -> dict[str, Any]:
        """The items of arrays in a checkpoint."""
        return {name: tree for name, tree in self._asdict().items() if tree is not None}


def train_step(
    state: TrainState,
    batch: Batch,
    key: jax.Array,
    step: jax.Array,
    *,
    model: nn.Module,
    objective: Callable[..., tuple[jax.Array, Metrics]],
    optimizer: optax.GradientTransformation,
    augment: Callable[[jax.Array, Batch], Batch] | None = None,
    microbatches: int = 1,
    ema_decay: float | None = None,
    frozen: Frozen | None = None,
    gathered: jax.sharding.Sharding | None = None,
) -> tuple[TrainState, Metrics]:
    """Steps down a task's loss on a global batch. Its randomness depends only on `key` and `step`.

    Args:
        key: The same at every step.
        step: Counts from one.
        objective: From the bound model and a batch to the loss and other figures.
        optimizer: The one that `state` started with.
        augment: What is done to the whole batch on the devices.
        microbatches: The parts of the batch that go through the model one after another.
        ema_decay: That of `state.ema`.
        frozen: The one that `state` started with. Such parameters get no gradient and no update.
        gathered: Where sharded parameters are brought for use. Left to itself, the compiler may
            move the activations to the parameters.
    """
    key = jax.random.fold_in(key, step)
    if augment is not None:
        batch = augment(jax.random.fold_in(key, 0), batch)
    statistics = dict(state.variables)
    before = statistics.pop("params")
    params = _learnt(before, frozen)

    def loss_of(params: Any, statistics: Any, batch: Batch, key: jax.Array) -> Any:
        params = _merged(before, params)
        if gathered is not None:
            params = jax.lax.with_sharding_constraint(params, gathered)
        # Under jit a BatchNorm averages over the whole batch, however it is sharded.
        (loss, metrics), updated = nn.apply(objective, model, mutable="batch_stats")(
            {**statistics, "params": params}, batch, rngs={"dropout": key}
        )
        return loss, ({"loss": loss, **metrics}, {**statistics, **updated})

    gradient_of = jax.grad(loss_of, has_aux=True)
    if microbatches > 1:
        gradient_of = _accumulated(gradient_of, microbatches)
    gradients, (metrics, statistics) = gradient_of(params, statistics, batch, key)

    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
    learnt = {**statistics, "params": optax.apply_updates(params, updates)}
    ema = None if ema_decay is None else _averaged(state.ema, learnt, ema_decay, step)
    metrics["gradient_norm"] = optax.tree.norm(gradients)
    return TrainState(_merged(state.variables, learnt), optimizer_state, ema), metrics


def _learnt(params: Any, frozen: Frozen | None) -> Any:
    flat = traverse_util.flatten_dict(params)
    return traverse_util.unflatten_dict(
        {path: x for path, x in flat.items() if not (frozen and frozen(path))}
    )


def _merged(whole: Any, part: Any) -> Any:
    flat = traverse_util.flatten_dict(whole) | traverse_util.flatten_dict(part)
    return traverse_util.unflatten_dict(flat)


def _accumulated(gradient_of: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Averages the gradients and the figures over `count` microbatches."""

    def in_turn(params: Any, statistics: Any, batch: Batch, key: jax.Array) -> Any:
        def add(carry: Any, inputs: Any) -> Any:
            gradients, (metrics, statistics) = gradient_of(params, carry[1], *inputs)
            return (optax.tree.add_scale(carry[0], 1 / count, gradients), statistics), metrics

        # Each takes every count-th example, so that all examples stay on their devices.
        parts = {k: einops.rearrange(x, "(b m) ... -> m b ...", m=count) for k, x in batch.items()}
        start = optax.tree.zeros_like(params), statistics
        keys = jax.random.split(jax.random.fold_in(key, 1), count)
        (gradients, statistics), metrics = jax.lax.scan(add, start, (parts, keys))
        return gradients, (jax.tree.map(jnp.mean, metrics), statistics)

    return in_turn


def _averaged(ema: Any, variables: Any, decay: float, step: jax.Array) -> Any:
    # A shorter memory at first, or a short run's average would mostly be its initial weights.
    share = jnp.maximum(1 - decay, 9 / (10 + step))
    old = traverse_util.flatten_dict(ema)
    moved = {
        path: optax.incremental_update(x, old[path], share)
        for path, x in traverse_util.flatten_dict(variables).items()
        if path[0] in ("params", "batch_stats")  # rounding must not move the rest
    }
    return traverse_util.unflatten_dict(old | moved)
