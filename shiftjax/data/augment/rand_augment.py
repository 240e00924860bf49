"""RandAugment (Cubuk et al., 2020) with the settings of timm's `rand-mM-mstd0.5-inc1`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_LAYERS, _PROBABILITY, _DEVIATION, _MAX_MAGNITUDE = 2, 0.5, 0.5, 10


class Setting(NamedTuple):
    """How one operation is applied.

    Attributes:
        level: Its strength, from -1 to 1. Operations that have no direction ignore the sign.
        fill: The colour of pixels that come from outside the image.
        interpolation: The filter for rotating and shearing.
    """

    level: float
    fill: tuple[int, ...]
    interpolation: Image.Resampling


Operation = Callable[[Image.Image, Setting], Image.Image]


def rand_augment(
    image: Image.Image,
    rng: np.random.Generator,
    *,
    magnitude: float,
    fill: tuple[int, ...],
    interpolation: str,
) -> Image.Image:
    """Draws two operations for a grey or RGB image, and applies each with probability one half."""
    # Pillow's affine maps know only the first three of its filters.
    name = interpolation if interpolation in ("nearest", "bilinear") else "bicubic"
    for _ in range(_LAYERS):
        if rng.random() < _PROBABILITY:
            operation = list(OPERATIONS.values())[rng.integers(len(OPERATIONS))]
            level = min(max(rng.normal(magnitude, _DEVIATION) / _MAX_MAGNITUDE, 0), 1)
            level *= -1 if rng.random() < 0.5 else 1
            image = operation(image, Setting(level, fill, Image.Resampling[name.upper()]))
    return image


def _lookup(table: Callable[[np.ndarray, float], np.ndarray]) -> Operation:
    def apply(image: Image.Image, s: Setting) -> Image.Image:
        return image.point(table(np.arange(256), abs(s.level)).tolist() * len(image.getbands()))

    return apply


def _enhance(enhancer: Any) -> Operation:
    return lambda image, s: enhancer(image).enhance(max(1 + 0.9 * s.level, 0.1))


def _rotate(image: Image.Image, s: Setting) -> Image.Image:
    return image.rotate(30 * s.level, s.interpolation, fillcolor=s.fill)


def _shear(x: int, y: int) -> Operation:
    def apply(image: Image.Image, s: Setting) -> Image.Image:
        matrix = (1, 0.3 * s.level * x, 0, 0.3 * s.level * y, 1, 0)
        affine = Image.Transform.AFFINE
        return image.transform(image.size, affine, matrix, s.interpolation, fillcolor=s.fill)

    return apply


def _translate(x: int, y: int) -> Operation:
    # By whole pixels, where timm interpolates: that would cost as much as decoding the photo.
    def apply(image: Image.Image, s: Setting) -> Image.Image:
        left, top = (round(0.45 * s.level * n) for n in (x * image.width, y * image.height))
        return translated(image, top, left, s.fill)

    return apply


def translated(image: Image.Image, top: int, left: int, fill: tuple[int, ...]) -> Image.Image:
    """Moves the pixel at this row and column to the corner."""
    moved = Image.new(image.mode, image.size, fill)
    moved.paste(image, (-left, -top))
    return moved


OPERATIONS: dict[str, Operation] = {
    "auto_contrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "invert": lambda image, _: ImageOps.invert(image),
    "posterize": _lookup(lambda x, level: x - x % 2 ** (4 + int(4 * level))),
    "solarize": _lookup(lambda x, level: np.where(x < 256 - int(256 * level), x, 255 - x)),
    "solarize_add": _lookup(lambda x, level: np.where(x < 128, x + int(110 * level), x)),
    "color": _enhance(ImageEnhance.Color),
    "contrast": _enhance(ImageEnhance.Contrast),
    "brightness": _enhance(ImageEnhance.Brightness),
    "sharpness": _enhance(ImageEnhance.Sharpness),
    "rotate": _rotate,
    "shear_x": _shear(1, 0),
    "shear_y": _shear(0, 1),
    "translate_x": _translate(1, 0),
    "translate_y": _translate(0, 1),
}
