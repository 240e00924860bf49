"""Single images on the host: opening them as people save them, and cutting parts out."""

from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from shiftjax.images.bands import Bands, as_bands, read_bands
from shiftjax.images.files import Encoded, UnreadableImage
from shiftjax.images.photos import as_image, read_image

__all__ = [
    "Bands",
    "Decoded",
    "Encoded",
    "UnreadableImage",
    "as_bands",
    "as_image",
    "cut",
    "read_bands",
    "read_image",
]

Decoded: TypeAlias = Image.Image | Bands


def cut(x: np.ndarray, corner: Any, size: tuple[int, int], fill: Any = 0) -> np.ndarray:
    """Returns the part of one image or mask that starts at `corner`, filled beyond its edges."""
    part = np.full((*size, *x.shape[2:]), fill, x.dtype)
    start, stop = np.clip([corner, np.add(corner, size)], 0, x.shape[:2])
    inside = x[start[0] : stop[0], start[1] : stop[1]]
    top, left = np.maximum(start - corner, 0)
    part[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return part
