"""The placement for a circular axis that a network's stride does not divide."""

import dataclasses
from collections.abc import Callable

from shiftjax.frames.placement import Placement
from shiftjax.layers import Tokenizer
from shiftjax.ops.arrays import Map, Offset


@dataclasses.dataclass(frozen=True)
class Centring(Placement):
    """Centres the `tokenizer`'s strongest response to the `normalised` images.

    Padding to a multiple of `stride` cuts the circle open, and then cuts every shift alike.
    """

    tokenizer: Tokenizer
    stride: int
    normalised: Callable[[Map], Map]

    def choose(self, images: Map) -> Offset:
        return self.tokenizer.centring_offset(self.normalised(images), self.stride)
