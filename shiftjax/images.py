"""Single images on the host: opening them as people save them, and cutting parts out."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from shiftjax.errors import UsageError, one_line


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Opens an image. Whatever goes wrong while it is read is reported with its path."""
    try:
        with Image.open(path) as image:
            yield image
    except UnidentifiedImageError:
        raise UsageError(f"{path} is not an image that Pillow can read.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or one_line(error)
        raise UsageError(f"Cannot read the image {path}: {cause.rstrip('.')}.") from None


def check_headers(paths: Iterable[str]) -> None:
    """Opens each image without decoding it, so that a wrong path is reported before any waiting."""
    for path in paths:
        with opened(path):
            pass


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """Decodes a file to an upright image of 8 bits."""
    with opened(path) as image:
        return as_image(image)


def as_image(image: Any) -> Image.Image:
    """Takes a Pillow image or a uint8 array to an upright image of 8 bits."""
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


def cut(x: np.ndarray, corner: Any, size: tuple[int, int], fill: int = 0) -> np.ndarray:
    """Returns the part of one image or mask that starts at `corner`, filled beyond its edges."""
    part = np.full((*size, *x.shape[2:]), fill, x.dtype)
    start, stop = np.clip([corner, np.add(corner, size)], 0, x.shape[:2])
    inside = x[start[0] : stop[0], start[1] : stop[1]]
    top, left = np.maximum(start - corner, 0)
    part[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return part
