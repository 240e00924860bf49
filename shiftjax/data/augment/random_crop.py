"""The random resized crop of Inception."""

import math
from typing import NamedTuple

import numpy as np

_TRIES = 10
_MAX_ASPECT = 4 / 3


class RandomCrop(NamedTuple):
    """The first of several tries that fits in the image, or else the image's centre.

    Attributes:
        tries: For each, the share of the image's area, and the width over the height.
        place: How far across and down the room around it the crop lies, from 0 to 1.
    """

    tries: list[tuple[float, float]]
    place: list[float]

    @classmethod
    def draw(cls, rng: np.random.Generator, area: tuple[float, float]) -> "RandomCrop":
        """Draws shares of the area uniformly, and aspects log-uniformly from 3/4 to 4/3."""
        (low, high), (place, *draws) = area, rng.random((_TRIES + 1, 2)).tolist()
        return cls([(low + (high - low) * u, _MAX_ASPECT ** (2 * v - 1)) for u, v in draws], place)

    def box(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the crop in an image of this size."""
        across, down = self.place
        for share, aspect in self.tries:
            area = share * width * height
            w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if 0 < w <= width and 0 < h <= height:
                break
        else:
            w, h = min(width, round(height * _MAX_ASPECT)), min(height, round(width * _MAX_ASPECT))
            across = down = 0.5
        left, top = int(across * (width - w + 1)), int(down * (height - h + 1))
        return left, top, left + w, top + h

    def decode_side(self, side: int) -> int:
        """A short side of the image at which the crop spans `side` pixels, whatever its shape."""
        smallest = 1.0  # of the squared ratios of the crop's short side to the image's
        elongation = 1.0  # the least that an image has which refuses all the tries so far
        for share, aspect in self.tries:
            stretch = max(aspect, 1 / aspect)
            smallest = min(smallest, share * elongation / stretch)
            elongation = max(elongation, 1 / (share * stretch))
        return math.ceil(side / math.sqrt(smallest))


def decode_side(area: tuple[float, float], side: int) -> int:
    """A short side of an image at which every crop that can be drawn spans `side` pixels."""
    return math.ceil(side * math.sqrt(_MAX_ASPECT / area[0]))
