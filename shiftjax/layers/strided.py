"""What the layers that subsample have in common."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from shiftjax import ops
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.records import record
from shiftjax.ops.arrays import Offset, Pair, as_offset


def choose_offset(
    module: nn.Module,
    x: Array,
    kernel: Array,
    policy: GridPolicy,
    stride: int | Pair | None = None,
    padding: int = 0,
) -> Offset:
    """Chooses the grid on which `kernel` responds most strongly, and records the choice."""
    kernel = policy.scored_part(kernel)
    selection = ops.select_patch_offset(
        x[..., : kernel.shape[2]],  # the scored part of a depthwise kernel has fewer channels
        kernel,
        stride,
        padding=padding,
        boundary=policy.boundary,
        criterion=policy.criterion,
    )
    return record(module, selection)


def per_example(offset: Offset | None, x: Array) -> Offset:
    """Spells an offset out for each example of `x`. None, the fixed grid, is zero."""
    start = jnp.zeros((1, 2), jnp.int32) if offset is None else as_offset(offset, x.shape[0])
    return jnp.broadcast_to(start, (x.shape[0], 2))
