"""The placement that lets a network's fixed grids all follow one pixel."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn

from shiftjax import ops
from shiftjax.frames.placement import Placement
from shiftjax.layers.choices import record
from shiftjax.ops.arrays import Map, Offset


@dataclasses.dataclass(frozen=True)
class Landmark(Placement):
    """Centres the landmark of the `normalised` images, and records the choice in the `network`."""

    network: nn.Module
    normalised: Callable[[Map], Map]

    def choose(self, images: Map) -> Offset:
        selection = ops.select_landmark(self.normalised(images), boundary=self.boundary)
        return record(self.network, selection, "landmark")
