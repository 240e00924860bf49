"""Several placements as one. Each chooses in the images that those before it have placed."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from shiftjax.frames.outputs import Located
from shiftjax.frames.placement import Placement
from shiftjax.ops.arrays import Offset
from shiftjax.ops.boundaries import Boundary


@dataclasses.dataclass(frozen=True)
class Composed(Placement):
    """Any placement inside another. The position is the pair of theirs.

    Each method places by `outer` anew, and the compiler does that only once.
    """

    outer: Placement
    inner: Placement

    def choose(self, images: Array) -> tuple[Any, Any]:
        first = self.outer.choose(images)
        return first, self.inner.choose(self.outer.place(images, first))

    def place(self, images: Array, position: Any) -> Array:
        return self.inner.place(self.outer.place(images, position[0]), position[1])

    def restore(self, output: Located, position: Any, images: Array) -> Located:
        output = self.inner.restore(output, position[1], self.outer.place(images, position[0]))
        return self.outer.restore(output, position[0], images)

    def restore_maps(self, maps: Array, position: Any, images: Array) -> Array:
        maps = self.inner.restore_maps(maps, position[1], self.outer.place(images, position[0]))
        return self.outer.restore_maps(maps, position[0], images)

    @property
    def view_boundary(self) -> Boundary:
        return self.inner.view_boundary

    def suited_to(self, network: Any, views: int) -> Placement:
        outer, inner = (part.suited_to(network, views) for part in (self.outer, self.inner))
        return Composed(self.boundary, outer, inner)


@dataclasses.dataclass(frozen=True)
class Rolls(Placement):
    """Any number of rolls by whole pixels. Their offsets add up, so one roll undoes them all."""

    parts: tuple[Placement, ...]

    def choose(self, images: Array) -> Offset:
        total = jnp.zeros((images.shape[0], 2), jnp.int32)
        for part in self.parts:
            offset = part.choose(images)
            images, total = part.place(images, offset), total + offset
        return total

    def place(self, images: Array, position: Offset) -> Array:
        return super().place(images, position) if self.parts else images

    def restore_maps(self, maps: Array, position: Offset, images: Array) -> Array:
        return super().restore_maps(maps, position, images) if self.parts else maps
