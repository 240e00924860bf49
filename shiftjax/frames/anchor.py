"""The placement for data that really wraps."""

from typing import Any

from jaxtyping import Array

from shiftjax import ops
from shiftjax.errors import UsageError
from shiftjax.frames.placement import Placement
from shiftjax.ops.arrays import Offset


class Anchor(Placement):
    """Rolls all circular shifts of an image to one array, as `ops.anchor` does."""

    def choose(self, images: Array) -> Offset:
        return ops.anchor(images, boundary=self.boundary)[1]

    def suited_to(self, network: Any, views: int) -> Placement:
        if views > 1 and network.policy.anchored:
            raise UsageError(
                f"views={views} would average equal outputs, since this model undoes every roll. "
                "Leave views out, or take the model with fixed grids."
            )
        return self
