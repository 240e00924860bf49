"""Turning a model's inputs and outputs into pixels to look at."""

import colorsys

import numpy as np
from PIL import Image

from shiftjax.images import Decoded

CHANGED = (255, 0, 64)


def as_pixels(image: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
    """Stretches an image to uint8 RGB, so that the range of `scale`, or its own, fills 0 to 255.

    Any number of channels but three is shown as their mean.
    """
    image = np.asarray(image, np.float32)
    reference = image if scale is None else np.asarray(scale, np.float32)
    unit = np.clip((image - reference.min()) / (np.ptp(reference) or 1), 0, 1)
    if unit.shape[-1] != 3:
        unit = np.repeat(unit.mean(axis=-1, keepdims=True), 3, axis=-1)
    return np.round(255 * unit).astype(np.uint8)


def shown(image: Decoded) -> Image.Image:
    """A photo as it is, or bands as `as_pixels` shows them."""
    if isinstance(image, Image.Image):
        return image.convert("RGB")
    # One hot pixel would leave the rest black.
    return Image.fromarray(as_pixels(image.pixels, np.percentile(image.pixels, [1, 99])))


def palette(count: int) -> np.ndarray:
    """A colour for each class. Steps of the golden ratio keep neighbours' hues far apart."""
    colours = [colorsys.hsv_to_rgb(i * 0.618034 % 1, 0.85, 1 - 0.2 * (i % 3)) for i in range(count)]
    return np.round(255 * np.array(colours)).astype(np.uint8)


def painted(pixels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Tints each pixel with its class's colour. A negative class leaves it as it is."""
    paint = palette(max(int(classes.max()), 0) + 1)[classes]
    return np.where(classes[..., None] < 0, pixels, pixels // 2 + paint // 2)


def marked(pixels: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Marks pixels in red on a pale grey copy of the image."""
    pale = 127 + pixels.mean(axis=-1, keepdims=True) / 2
    return np.where(changed[..., None], CHANGED, pale).astype(np.uint8)
