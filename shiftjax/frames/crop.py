"""The placement for photos under real shifts."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shiftjax import ops
from shiftjax.frames.placement import Placement
from shiftjax.ops.arrays import Offset, Pair, extent
from shiftjax.ops.crops import crop_size


@dataclasses.dataclass(frozen=True)
class Crop(Placement):
    """Cuts out the crop of `ops.select_crop`, of this `size` or of 7/8 of each side."""

    size: Pair | None = None

    spends_margin = True
    for_photos = True

    def choose(self, images: Array) -> Offset:
        return ops.select_crop(images, self.inner_size(extent(images))).offset

    def place(self, images: Array, position: Offset) -> Array:
        rows, columns = self.inner_size(extent(images))
        return ops.shift(images, position)[:, :rows, :columns]

    def restore_maps(self, maps: Array, position: Offset, images: Array) -> Array:
        """Beyond the crop, the nearest pixel's values go on."""
        rows, columns = extent(images)
        margins = np.subtract((rows, columns), extent(maps))
        widths = [*((n, n) for n in margins.tolist()), (0, 0)]
        # By example, or the gradient of the pad would pass between the shards of a batch.
        maps = jax.vmap(functools.partial(jnp.pad, pad_width=widths, mode="edge"))(maps)
        return ops.shift(maps, jnp.asarray(margins[None]) - position)[:, :rows, :columns]

    def inner_size(self, size: Pair) -> Pair:
        return crop_size(size, self.size)

    def seen(self, images: Array) -> Array:
        """Marks the pixels that the function sees, `(batch, height, width)`."""
        rows, columns = self.inner_size(extent(images))
        inside = jnp.zeros_like(images[..., :1], bool).at[:, :rows, :columns].set(True)
        return ops.shift(inside, -self.choose(images))[..., 0]
