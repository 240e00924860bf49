"""A path beside the U-Net's patches that keeps every cell."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from shiftjax.layers.standard import Initializer
from shiftjax.ops.arrays import Map, space_of
from shiftjax.ops.boundaries import Boundary, circular_axes, pad_axis


class Stencil(nn.Module):
    """An MLP at each cell, which sees its values and the differences of the smoothed field there.

    Differences of the raw field fit as well, but enlarge a chequered error until rollouts blow up.
    """

    width: int
    out_channels: int
    boundary: Boundary
    kernel_init: Initializer
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Map) -> Map:
        size = space_of(x)
        circular = circular_axes(self.boundary, len(size))
        axes = [*enumerate(circular, 1)][size[0] == 1 :]  # a map of height one is a signal
        smooth = x
        for axis, wraps in axes:
            smooth = (sum(_neighbours(smooth, axis, wraps)) + 2 * smooth) / 4
        steps = (near - smooth for axis, wraps in axes for near in _neighbours(smooth, axis, wraps))
        features = jnp.concatenate([x, smooth - x, *steps], axis=-1)
        hidden = nn.gelu(nn.Dense(self.width, dtype=self.dtype, name="expand")(features))
        return nn.Dense(
            self.out_channels, dtype=self.dtype, kernel_init=self.kernel_init, name="reduce"
        )(hidden)


def _neighbours(x: Map, axis: int, wraps: bool) -> list[Map]:
    """Each cell's two neighbours along an axis. At an open end, a cell stands in for the absent."""
    if wraps:
        return [jnp.roll(x, shift, axis) for shift in (1, -1)]
    padded = pad_axis(x, axis, (1, 1), "edge")
    return [padded[*[slice(None)] * axis, part] for part in (slice(-2), slice(2, None))]
