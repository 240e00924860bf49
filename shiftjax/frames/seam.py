"""The placement for photos under circular shifts."""

from typing import Any

from jaxtyping import Array

from shiftjax.errors import UsageError
from shiftjax.frames.placement import Placement
from shiftjax.ops.arrays import Offset
from shiftjax.ops.boundaries import circular_axes
from shiftjax.ops.seams import select_seam


class Seam(Placement):
    """Rolls each photo back to how it was taken."""

    for_photos = True

    def choose(self, images: Array) -> Offset:
        return select_seam(images, boundary=self.boundary)

    def suited_to(self, network: Any, views: int) -> Placement:
        if any(circular_axes(network.policy.boundary)):
            raise UsageError(
                'frame="seam" puts a photo\'s edges at the edges of the input, and a circular '
                'model has none. Give it boundary="open", or use frame="anchor".'
            )
        return self
