"""From an image to a model's input, the same way in training and after it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError, check_integer, check_positive, unknown
from shiftjax.images import as_image
from shiftjax.ops.arrays import as_pair

_ROUNDINGS: dict[str, Callable[[float], int]] = {"down": int, "even": round}
_INTERPOLATIONS = tuple(method.name.lower() for method in Image.Resampling)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Fits an image to a model's size and normalises it.

    Attributes:
        image_size: The side of the square that the model was trained on.
        enlarge: Whether a smaller image is scaled up. Otherwise it is centred on the background.
        mean: The mean of each channel on a scale of 0 to 1: one for grey, three for RGB. It is
            also the colour of the background, which therefore normalises to zero.
        std: The standard deviation of each channel, on the same scale.
        keep_aspect: Whether scaling keeps the proportions. Otherwise it stretches to a square.
        crop_fraction: The share of the scaled image's short side that the central crop keeps.
        crop_rounding: How the crop halves an odd margin: `"down"` as transformers does, or to
            `"even"` as timm does.
        interpolation: The name of a Pillow filter, such as `"bilinear"`.

    Example:
        >>> preprocess = Preprocessing(image_size=32, enlarge=False, mean=(0.0,), std=(0.5,))
        >>> x = preprocess(np.full((28, 28), 255, np.uint8))
        >>> x.shape, x[0, 0].item(), x[2, 2].item()
        ((32, 32, 1), 0.0, 2.0)
    """

    image_size: int
    enlarge: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    keep_aspect: bool = True
    crop_fraction: float = 1.0
    crop_rounding: str = "down"
    interpolation: str = "bicubic"

    def __post_init__(self) -> None:
        check_integer("image_size", self.image_size)
        check_positive("crop_fraction", self.crop_fraction)
        if self.crop_rounding not in _ROUNDINGS:
            raise unknown("crop_rounding", self.crop_rounding, _ROUNDINGS)
        _check_colours(self)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the result."""
        return self.image_size, self.image_size, len(self.mean)

    @property
    def decode_side(self) -> int:
        """The short side below which a JPEG should not be reduced while it is decoded.

        That reduction is a crude filter, so the last factor of two is left to `interpolation`.
        """
        return 2 * max(self._short_side, self.image_size)

    @property
    def background(self) -> tuple[int, ...]:
        """The mean as a colour of 8 bits."""
        return tuple(min(max(round(255 * mean), 0), 255) for mean in self.mean)

    def __call__(self, image: Any, margin: int = 0) -> np.ndarray:
        """Takes one Pillow image or uint8 array to a float32 `(height, width, channels)`.

        A `margin` adds that many pixels on each side of the same result. They show what the crop
        left out, and the background beyond the image's edges.
        """
        check_integer("margin", margin, minimum=0)
        image, (top, left) = self._scaled(image)
        return self._square(image, top - margin, left - margin, self.image_size + 2 * margin)

    def fitted(self, image: Any) -> Image.Image:
        """The first half of a call: scales and crops."""
        image, (top, left) = self._scaled(image)
        return _overlap(image, top, left, self.image_size)

    def centred(self, fitted: Image.Image) -> np.ndarray:
        """The second half of a call: normalises, and pads with the background."""
        return self._square(fitted, *self._corner_around(fitted), self.image_size)

    @property
    def _short_side(self) -> int:
        # The small term undoes the rounding of a fraction such as 224 / 232.
        return int(self.image_size / self.crop_fraction + 1e-9)

    def _scaled(self, image: Any) -> tuple[Image.Image, tuple[int, int]]:
        """Returns the scaled image, and the row and column in it at which the result starts."""
        image, short = in_channels(image, len(self.mean)), self._short_side
        if not self.enlarge and max(image.size) <= self.image_size:
            return image, self._corner_around(image)
        width, height = (
            short * length // min(image.size) if self.keep_aspect else short
            for length in image.size
        )
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        side = min(self.image_size, short)
        left, top = (_ROUNDINGS[self.crop_rounding]((n - side) / 2) for n in (width, height))
        if side == self.image_size:
            return image, (top, left)
        image = _overlap(image, top, left, side)
        return image, self._corner_around(image)

    def _corner_around(self, image: Image.Image) -> tuple[int, int]:
        top, left = ((self.image_size - n) // 2 for n in (image.height, image.width))
        return -top, -left

    def _square(self, image: Image.Image, top: int, left: int, side: int) -> np.ndarray:
        pixels = normalised(np.asarray(_overlap(image, top, left, side)), self)
        if pixels.shape[:2] == (side, side):
            return pixels
        top, left = max(-top, 0), max(-left, 0)
        canvas = np.zeros((side, side, len(self.mean)), np.float32)
        canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return canvas


@dataclasses.dataclass(frozen=True, kw_only=True)
class DensePreprocessing:
    """Scales an image for a segmenter and normalises it. Nothing is cropped.

    Attributes:
        image_size: The length that the short side is scaled to. None keeps the image's size.
        tile: The height and width that evaluation and prediction run the model at. A smaller image
            is padded with the background, and a larger one goes through a sliding window.
        mean: As for `Preprocessing`.
        std: As for `Preprocessing`.
        keep_aspect: Whether scaling keeps the proportions. Otherwise it stretches to a square.
        interpolation: The name of a Pillow filter.
    """

    image_size: int | None
    tile: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    keep_aspect: bool = True
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        if self.image_size is not None:
            check_integer("image_size", self.image_size)
        object.__setattr__(self, "tile", as_pair("tile", self.tile))
        _check_colours(self)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of a tile."""
        return *self.tile, len(self.mean)

    def __call__(self, image: Any) -> np.ndarray:
        """Takes one Pillow image or uint8 array to a float32 `(height, width, channels)`."""
        image = in_channels(image, len(self.mean))
        size = self.scaled_size((image.height, image.width))
        method = Image.Resampling[self.interpolation.upper()]
        return normalised(np.asarray(image.resize(size[::-1], method)), self)

    def scaled_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The height and width that an image of this height and width comes to have."""
        if self.image_size is None:
            return size
        height, width = (self.image_size * n / min(size) for n in size)
        return (round(height), round(width)) if self.keep_aspect else (self.image_size,) * 2


def in_channels(image: Any, channels: int) -> Image.Image:
    """Takes a Pillow image or a uint8 array to grey or to RGB."""
    if channels not in (1, 3):
        raise UsageError(f"Only grey and RGB are preprocessed, not {channels} channels.")
    return as_image(image).convert("L" if channels == 1 else "RGB")


def normalised(pixels: np.ndarray, settings: Preprocessing | DensePreprocessing) -> np.ndarray:
    """Takes pixels from 0 to 255 to a model's scale."""
    pixels = np.atleast_3d(pixels.astype(np.float32)) / 255
    return (pixels - np.array(settings.mean, np.float32)) / np.array(settings.std, np.float32)


def _overlap(image: Image.Image, top: int, left: int, side: int) -> Image.Image:
    """The part of an image that lies within a square."""
    right, bottom = min(left + side, image.width), min(top + side, image.height)
    box = max(left, 0), max(top, 0), right, bottom
    return image if box == (0, 0, *image.size) else image.crop(box)


def _check_colours(settings: Preprocessing | DensePreprocessing) -> None:
    for deviation in settings.std:
        check_positive("std", deviation)
    if settings.interpolation not in _INTERPOLATIONS:
        raise unknown("interpolation", settings.interpolation, _INTERPOLATIONS)
