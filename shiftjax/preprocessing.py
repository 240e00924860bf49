"""From an image to a model's input, the same way in training and after it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError, check_flag, check_integer, check_positive, unknown
from shiftjax.images import as_image
from shiftjax.ops.arrays import as_pair
from shiftjax.ops.crops import view_side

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
        framed: Whether the result has a margin for the crop frame to spend: it is 256 pixels a side
            for an `image_size` of 224.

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
    framed: bool = False

    def __post_init__(self) -> None:
        check_integer("image_size", self.image_size)
        check_positive("crop_fraction", self.crop_fraction)
        check_flag("framed", self.framed)
        if self.crop_rounding not in _ROUNDINGS:
            raise unknown("crop_rounding", self.crop_rounding, _ROUNDINGS)
        _check_colours(self)

    @property
    def side(self) -> int:
        """The height and width of the result."""
        return view_side(self.image_size) if self.framed else self.image_size

    @property
    def trained_size(self) -> tuple[int, int]:
        """The size that the network itself is run at."""
        return self.image_size, self.image_size

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the result."""
        return self.side, self.side, len(self.mean)

    @property
    def decode_side(self) -> int:
        """The short side below which a JPEG should not be reduced while it is decoded.

        That reduction is a crude filter, so the last factor of two is left to `interpolation`.
        """
        return 2 * max(self._short_side, self.side)

    @property
    def spare(self) -> int:
        """The pixels that the crop leaves out at each end of a scaled image's short side."""
        return max(self._short_side - self.side, 0) // 2

    @property
    def background(self) -> tuple[int, ...]:
        """The mean as a colour of 8 bits."""
        return tuple(min(max(round(255 * mean), 0), 255) for mean in self.mean)

    def __call__(self, image: Any, margin: int = 0) -> np.ndarray:
        """Returns one Pillow image or uint8 array as a float32 `(height, width, channels)`.

        A `margin` adds that many pixels on each side of the same result. They show what the crop
        left out, and the background beyond the image's edges.
        """
        check_integer("margin", margin, minimum=0)
        image, (top, left) = self._scaled(image)
        return self._square(image, top - margin, left - margin, self.side + 2 * margin)

    def fitted(self, image: Any) -> Image.Image:
        """The first half of a call: scales and crops."""
        image, (top, left) = self._scaled(image)
        return _overlap(image, top, left, self.side)

    def centred(self, fitted: Image.Image, margin: int = 0) -> np.ndarray:
        """The second half of a call: normalises, and pads with the background."""
        top, left = self._corner_around(fitted.size)
        return self._square(fitted, top - margin, left - margin, self.side + 2 * margin)

    def box(self, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The corner and the size of what a call keeps, in the pixels of an image of this size.

        All are rows first. The box reaches beyond an image that is centred on the background.
        """
        scaled = self._scaled_size(size[::-1])
        corner = np.array(self._corner_around(scaled or size[::-1]))
        if scaled and self._short_side >= self.side:
            corner = np.array(self._central_corner(scaled, self.side))
        pixel = np.divide(size, scaled[::-1] if scaled else size)
        return corner * pixel, self.side * pixel

    @property
    def _short_side(self) -> int:
        # The small term undoes the rounding of a fraction such as 224 / 232.
        usual = int(self.image_size / self.crop_fraction + 1e-9)
        return max(usual, self.side) if self.framed else usual

    def _scaled_size(self, size: tuple[int, int]) -> tuple[int, int] | None:
        """The width and height that an image of this width and height is scaled to, if it is."""
        if not self.enlarge and max(size) <= self.side:
            return None
        short = self._short_side
        width, height = (short * n // min(size) if self.keep_aspect else short for n in size)
        return width, height

    def _scaled(self, image: Any) -> tuple[Image.Image, tuple[int, int]]:
        """Returns the scaled image, and the row and column in it at which the result starts."""
        image = in_channels(image, len(self.mean))
        if (size := self._scaled_size(image.size)) is None:
            return image, self._corner_around(image.size)
        image = image.resize(size, Image.Resampling[self.interpolation.upper()])
        side = min(self.side, self._short_side)
        top, left = self._central_corner(size, side)
        if side == self.side:
            return image, (top, left)
        image = _overlap(image, top, left, side)
        return image, self._corner_around(image.size)

    def _central_corner(self, size: tuple[int, int], side: int) -> tuple[int, int]:
        left, top = (_ROUNDINGS[self.crop_rounding]((n - side) / 2) for n in size)
        return top, left

    def _corner_around(self, size: tuple[int, int]) -> tuple[int, int]:
        left, top = ((self.side - n) // 2 for n in size)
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
    def trained_size(self) -> tuple[int, int]:
        return self.tile

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of a tile."""
        return *self.tile, len(self.mean)

    def __call__(self, image: Any) -> np.ndarray:
        """Returns one Pillow image or uint8 array as a float32 `(height, width, channels)`."""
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
