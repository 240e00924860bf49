"""The crop frame's choice for one image, for a model in any framework."""

import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.images import Bands, as_image, read_image
from shiftjax.images.inspection import is_scientific, read_either
from shiftjax.ops.arrays import Pair
from shiftjax.ops.crops import crop_size, select_crop
from shiftjax.ops.quantisation import LEVELS_PER_UNIT, quantised


class ChosenCrop(NamedTuple):
    """One image's crop.

    Attributes:
        pixels: `(height, width[, channels])`.
        offset: Its first row and column in the image.
        radius: The largest shift under which it is sure to stay the same, as in `ops.select_crop`.
    """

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
        upright uint8 pixels. Floats in units of their own, such as kelvins, are scaled by their
        range for the choice. What enters at the border may change that, so their radius is zero.

    Example:
        >>> photo = np.random.default_rng(0).integers(256, size=(256, 320, 3), dtype=np.uint8)
        >>> choose_crop(photo).pixels.shape
        (224, 280, 3)
    """
    if isinstance(image, str | os.PathLike):
        image = read_either(image)[0] if is_scientific(image) else read_image(image)
    pixels = np.asarray(as_image(image) if isinstance(image, Image.Image) else image)
    if pixels.ndim not in (2, 3) or pixels.shape[0] <= 4:
        raise UsageError(
            f"Expected one image (height, width, channels), got shape {pixels.shape}. Put its "
            "channels last, and give a batch to shiftjax.ops.select_crop."
        )
    rows, columns = crop_size((pixels.shape[0], pixels.shape[1]), size)
    values = np.atleast_3d(pixels)
    if isinstance(image, Bands) and image.kind == "float":  # its missing pixels become NaN
        values = image.values(values.shape[2], image.kind)
    levels = _own_levels(values)
    offset, radius = select_crop((values if levels is None else levels)[None], (rows, columns))
    top, left = offset[0].tolist()
    # A copy, since PyTorch warns of an array that it cannot write to.
    crop = pixels[top : top + rows, left : left + columns].copy()
    return ChosenCrop(crop, (top, left), int(radius[0]) if levels is None else 0)


def _own_levels(values: np.ndarray) -> np.ndarray | None:
    """Spreads floats over 16 bits, if the frame's fixed levels would clip or flatten them."""
    if values.dtype.kind != "f" or not (is_known := np.isfinite(values)).any():
        return None
    known = values[is_known].astype(np.float64)
    if not np.ptp(known) or np.std(quantised(known) / LEVELS_PER_UNIT - known) <= known.std() / 2:
        return None
    shares = (np.where(is_known, values, known.mean()) - known.min()) / np.ptp(known)
    return np.round(shares * (2**16 - 1)).astype(np.uint16)
