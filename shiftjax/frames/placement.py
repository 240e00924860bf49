"""A placement chooses a position, puts the images there, and brings the outputs back."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shiftjax import ops
from shiftjax.frames.level import Level
from shiftjax.frames.outputs import Located, PerPixel, Points
from shiftjax.ops.arrays import Pair, extent, widen
from shiftjax.ops.boundaries import Boundary, circular_axes


@dataclasses.dataclass(frozen=True)
class Placement:
    """Rolls each image by whole pixels, along the circular axes of `boundary`.

    A subclass defines `choose`. One that moves otherwise, as by fractions of a pixel, also
    defines `place` and `restore_maps`.
    """

    boundary: Boundary

    # Whether it cuts a part out, and so needs a larger input than the function. If not, it rolls.
    spends_margin: ClassVar[bool] = False
    # Whether it is for images with real edges, and so not for a model of fields.
    for_photos: ClassVar[bool] = False

    def choose(self, images: Array) -> Any:
        """The position of each image: the pixel that becomes the first, `(batch, 2)`."""
        raise NotImplementedError

    def place(self, images: Array, position: Any) -> Array:
        """What the function sees."""
        return ops.shift(images, position)

    def restore_maps(self, maps: Array, position: Any, images: Array) -> Array:
        """Undoes `place` for maps `(batch, height, width, channels)` that were made of `images`."""
        return ops.unanchor(maps, position)

    def restore(self, output: Located, position: Any, images: Array) -> Located:
        """Returns any kind of output to the pixels of the `images` that were placed."""
        wraps = np.array([circular_axes(self.boundary)]) & (not self.spends_margin)
        lengths = np.array([extent(images)], np.int32)
        if isinstance(output, Level):
            start = output.offset + position
            return output.replace(offset=jnp.where(wraps, start % lengths, start))
        shape = np.shape(output.values)
        if isinstance(output, Points):
            points = jnp.reshape(output.values, (shape[0], -1, 2))
            points = widen(points) if jnp.issubdtype(points.dtype, jnp.floating) else points
            points += position[:, None]
            # Where nothing was rolled, a corner on the far edge must not jump to the near one.
            is_rolled = (wraps & (position != 0))[:, None]
            return Points(jnp.where(is_rolled, points % lengths[None], points).reshape(shape))
        if isinstance(output, PerPixel):
            maps = self.restore_maps(jnp.reshape(output.values, (*shape[:3], -1)), position, images)
            return PerPixel(maps.reshape(*maps.shape[:3], *shape[3:]))
        return output

    def inner_size(self, size: Pair) -> Pair:
        """The height and width that the function sees of images of this size."""
        return size

    @property
    def view_boundary(self) -> Boundary:
        """That of the placed images. A photo's edges are real ones once it is placed."""
        return "open" if self.for_photos else self.boundary

    def suited_to(self, network: Any, views: int) -> "Placement":
        """Returns the placement for one of our networks, or raises if it would do nothing there."""
        return self
