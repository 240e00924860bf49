"""Rolling a state forward by feeding a model its own output."""

from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp

from shiftjax.errors import UsageError, check_integer
from shiftjax.ops.arrays import check_floating, widen

ROLLOUT_STEPS = 20


def rollout(
    function: Callable[[jax.Array], Any], start: Any, steps: int, *, constants: Any = None
) -> jax.Array:
    """Applies a one-step forecast again and again. It works under `jit`, `vmap` and `grad`.

    Args:
        function: From the states and the constants, side by side along the channels, to the next
            state. For a model, that is `functools.partial(model.apply, variables)`.
        start: A state `(batch, height, width, channels)`. For a model with a history of several,
            `(batch, history, height, width, channels)`, oldest first.
        steps: How many states to make.
        constants: `(batch, height, width, count)`, or with a batch of one for all.

    Returns:
        The states after the start, `(batch, steps, height, width, channels)`. Where the start's
        latest state is NaN, as over land, so are they.

    Example:
        >>> rollout(lambda x: 2 * x, jnp.ones((1, 4, 4, 1)), 3)[0, :, 0, 0, 0].tolist()
        [2.0, 4.0, 8.0]
    """
    check_integer("steps", steps)
    history = start.shape[1] if jnp.ndim(start) == 5 else 1
    inputs = einops.rearrange(start, "b t h w c -> b h w (t c)") if jnp.ndim(start) == 5 else start
    check_floating(inputs)
    inputs = widen(jnp.asarray(inputs))
    state = (*inputs.shape[:3], inputs.shape[3] // history)
    if constants is not None:
        if jnp.shape(constants)[:-1] not in (state[:3], (1, *state[1:3])):
            raise UsageError(
                f"Expected constants of shape {(*state[:3], 'count')}, got {jnp.shape(constants)}."
            )
        constants = jnp.broadcast_to(constants, (*state[:3], constants.shape[3]))
        inputs = jnp.concatenate([inputs, constants.astype(inputs.dtype)], axis=-1)

    def step(inputs: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        if (output := function(inputs)).shape != state:
            raise UsageError(
                f"A state of the start has shape {state}, and the function returns {output.shape}. "
                "Give earlier states along a second axis, and constant fields as constants."
            )
        return advance(inputs, output, history)

    return jnp.swapaxes(jax.lax.scan(step, inputs, length=steps)[1], 0, 1)


def latest_state(inputs: Any, history: int, channels: int) -> Any:
    """Returns the last of the states in a model's input."""
    return inputs[..., (history - 1) * channels : history * channels]


def advance(inputs: Any, output: Any, history: int) -> tuple[jax.Array, jax.Array]:
    """Returns the next input, and the output with the gaps that the latest state has."""
    count = output.shape[-1]
    is_known = jnp.isfinite(latest_state(inputs, history, count))
    output = jnp.where(is_known, output, jnp.nan).astype(inputs.dtype)
    kept, constants = inputs[..., count : history * count], inputs[..., history * count :]
    return jnp.concatenate([kept, output, constants], axis=-1), output
