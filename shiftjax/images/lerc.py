"""A TIFF's pages in LERC, whose tiles carry a mask of valid pixels that tifffile drops."""

from typing import Any

import numpy as np


def decode_lerc(page: Any) -> np.ndarray:
    """The pixels of one of tifffile's pages, in the shape that it calls `shaped`."""
    key = page.keyframe
    pixels = np.full(key.shaped, key.nodata, key.dtype)  # a sparse file leaves tiles out
    for data, index in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts):
        if data is not None:
            _, (plane, depth, top, left, _), (_, rows, columns, _) = key.decode(None, index)
            place = pixels[plane, depth, top : top + rows, left : left + columns]
            place[:] = _tile(data, key)[: place.shape[0], : place.shape[1]]
    return pixels


def _tile(data: bytes, key: Any) -> np.ndarray:
    """libtiff uses the mask for NaN in floats, and for an alpha that is all or nothing in bytes."""
    import imagecodecs

    values, valid = imagecodecs.lerc_decode(data, masks=True)
    if valid is None:
        valid = np.ones(values.shape[:2], bool)
    elif valid.ndim == 3:  # bands with masks of their own lie one after another
        values, valid = np.moveaxis(values, 0, -1), np.moveaxis(valid, 0, -1)
    values, valid = np.atleast_3d(values, valid)
    if values.dtype.kind == "f":
        return np.where(valid, values, np.nan)
    if values.shape[2] == key.shaped[-1] - 1:
        return np.concatenate([values, valid * np.uint8(255)], axis=-1)
    return np.where(valid, values, key.nodata)
