"""What the layers that cut patches have in common."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from shiftjax import ops
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.records import record
from shiftjax.ops.arrays import Map, Offset, as_offset


def cut_patches(
    module: nn.Module,
    x: Map,
    kernel: Array,
    offset: Offset | None,
    policy: GridPolicy,
    *,
    adaptive: bool,
    fill: str,
) -> tuple[Array, Offset]:
    """Cuts the patches that `kernel` projects, and returns them with their offset.

    The grid starts at `offset` if one is given, else where the content says if `adaptive`, else
    at zero.
    """
    if offset is None and adaptive:
        selection = ops.select_patch_offset(
            x, policy.scored_part(kernel), boundary=policy.boundary, criterion=policy.criterion
        )
        offset = record(module, selection)
    size = kernel.shape[0], kernel.shape[1]
    patches = ops.patchify(x, size, offset, boundary=policy.boundary, fill=fill)
    start = jnp.zeros((1, 2), jnp.int32) if offset is None else as_offset(offset, x.shape[0])
    return patches, jnp.broadcast_to(start, (x.shape[0], 2))
