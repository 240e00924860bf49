"""From an image to a segmenter's input, the same way in training and after it."""

import dataclasses
from typing import Any, Self

import numpy as np

from shiftjax import limits
from shiftjax.errors import check_integer
from shiftjax.ops.arrays import as_pair
from shiftjax.preprocessing.images import Pixels, normalised


@dataclasses.dataclass(frozen=True, kw_only=True)
class DensePreprocessing(Pixels):
    """Scales an image for a segmenter and normalises it. Nothing is cropped.

    It takes images as `Preprocessing` does, by the attributes of `images.contract.Contract`.

    Attributes:
        image_size: The length that the short side is scaled to. None keeps the image's size.
        tile: The height and width that evaluation and prediction run the model at. A smaller image
            is padded with the background, and a larger one goes through a sliding window.
        mean: As for `Preprocessing`.
        std: As for `Preprocessing`.
        keep_aspect: Whether scaling keeps the proportions. Otherwise it stretches to a square.
        interpolation: The name of a Pillow filter.

    Example:
        >>> preprocess = DensePreprocessing(image_size=16, tile=(16, 16), mean=(0.0,), std=(0.5,))
        >>> preprocess(np.zeros((32, 48), np.uint8)).shape
        (16, 24, 1)
    """

    image_size: int | None
    tile: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    keep_aspect: bool = True
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        if self.image_size is not None:
            check_integer("image_size", self.image_size, maximum=limits.SIDE)
        object.__setattr__(self, "tile", as_pair("tile", self.tile, maximum=limits.SIDE))
        super().__post_init__()

    @classmethod
    def for_side(cls, side: int, **others: Any) -> Self:
        return cls(image_size=None, tile=(side, side), **others)

    def with_size(self, image_size: Any) -> Self:
        """A stretched image fills one tile, so the tile changes with it."""
        resized = super().with_size(image_size)
        is_stretched = image_size and not self.keep_aspect
        return dataclasses.replace(resized, tile=image_size) if is_stretched else resized

    @property
    def trained_size(self) -> tuple[int, int]:
        return self.tile

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of a tile."""
        return *self.tile, len(self.mean)

    def __call__(self, image: Any) -> np.ndarray:
        """Returns a path, a Pillow image or an array as a float32 `(height, width, channels)`."""
        image = self.decoded(image)
        size = self.scaled_size((image.height, image.width))
        return normalised(np.asarray(image.resize(size[::-1], self.resampling)), self)

    def scaled_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The height and width that an image of this height and width comes to have."""
        self._check_assumptions(size, self.tile)
        if self.image_size is None:
            return size
        height, width = (self.image_size * n / min(size) for n in size)
        return (round(height), round(width)) if self.keep_aspect else (self.image_size,) * 2
