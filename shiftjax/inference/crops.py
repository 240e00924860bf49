"""The crop frame's choice for one image, for a model in any framework."""

import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.images import as_image, read_image
from shiftjax.images.inspection import is_scientific, read_either
from shiftjax.ops.arrays import Pair
from shiftjax.ops.crops import crop_size, select_crop


class ChosenCrop(NamedTuple):
    """The `pixels` of one image's crop, with the `offset` and `radius` of `ops.select_crop`."""

    pixels: np.ndarray
    offset: Pair
    radius: int


def choose_crop(image: Any, size: int | Pair | None = None) -> ChosenCrop:
    """Cuts out the part of an image that stays the same when the image moves a little.

    It uses NumPy alone, so it can run in a PyTorch data loader. Call it before any resizing, which
    would turn a shift by a pixel into a fraction of one.

    Args:
        image: A path, a Pillow image, or an array `(height, width[, channels])`.
        size: The side of the crop, or its height and width. None is 7/8 of each side.

    Returns:
        The crop. An array or a scientific image's file keeps its dtype, and any other image gives
        upright uint8 pixels.

    Example:
        >>> photo = np.random.default_rng(0).integers(256, size=(256, 320, 3), dtype=np.uint8)
        >>> choose_crop(photo).pixels.shape
        (224, 280, 3)
    """
    if isinstance(image, str | os.PathLike):
        image = np.asarray(read_either(image)[0]) if is_scientific(image) else read_image(image)
    pixels = np.asarray(as_image(image) if isinstance(image, Image.Image) else image)
    if pixels.ndim not in (2, 3) or pixels.shape[0] <= 4:
        raise UsageError(
            f"Expected one image (height, width, channels), got shape {pixels.shape}. Put its "
            "channels last, and give a batch to shiftjax.ops.select_crop."
        )
    rows, columns = crop_size((pixels.shape[0], pixels.shape[1]), size)
    offset, radius = select_crop(np.atleast_3d(pixels)[None], (rows, columns))
    top, left = offset[0].tolist()
    # A copy, since PyTorch warns of an array that it cannot write to.
    crop = pixels[top : top + rows, left : left + columns].copy()
    return ChosenCrop(crop, (top, left), int(radius[0]))
