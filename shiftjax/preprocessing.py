"""From an image to a model's input, the same way in training and after it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from shiftjax.errors import UsageError, check_integer, check_positive, unknown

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
        for deviation in self.std:
            check_positive("std", deviation)
        if self.crop_rounding not in _ROUNDINGS:
            raise unknown("crop_rounding", self.crop_rounding, _ROUNDINGS)
        if self.interpolation not in _INTERPOLATIONS:
            raise unknown("interpolation", self.interpolation, _INTERPOLATIONS)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the result."""
        return self.image_size, self.image_size, len(self.mean)

    def __call__(self, image: Any) -> np.ndarray:
        """Takes one Pillow image or uint8 array to a float32 `(height, width, channels)`."""
        if len(self.mean) not in (1, 3):
            raise UsageError(f"Only grey and RGB are preprocessed, not {len(self.mean)} channels.")
        image = _as_image(image).convert("L" if len(self.mean) == 1 else "RGB")
        side = self.image_size
        if self.enlarge or max(image.size) > side:
            image = self._scaled_and_cropped(image)

        pixels = np.atleast_3d(np.asarray(image, np.float32)) / 255
        normalised = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        top, left = (side - image.height) // 2, (side - image.width) // 2
        canvas = np.zeros(self.shape, np.float32)
        canvas[top : top + image.height, left : left + image.width] = normalised
        return canvas

    def _scaled_and_cropped(self, image: Image.Image) -> Image.Image:
        # The small term undoes the rounding of a fraction such as 224 / 232.
        short = int(self.image_size / self.crop_fraction + 1e-9)
        width, height = (
            short * length // min(image.size) if self.keep_aspect else short
            for length in image.size
        )
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        side = min(self.image_size, short)
        left, top = (_ROUNDINGS[self.crop_rounding]((n - side) / 2) for n in (width, height))
        return image.crop((left, top, left + side, top + side))


def _as_image(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)  # cameras store photos as the sensor lay
        if image.mode.startswith("I"):  # Pillow's own conversion would clip these
            pixels = np.asarray(image)
            if pixels.min() < 0 or pixels.max() >= 2**16:
                raise UsageError("Expected pixels of 8 or 16 bits, got larger or negative ones.")
            return Image.fromarray((pixels >> 8).astype(np.uint8))
        if image.mode == "F":
            raise UsageError("Expected pixels of 8 or 16 bits. Floating-point ones have no scale.")
        return image
    pixels = np.asarray(image)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in [(), (1,), (3,), (4,)]
    ):
        raise UsageError(
            "Expected one Pillow image or one uint8 array (height, width[, channels]), "
            f"got {pixels.dtype} of shape {pixels.shape}."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
