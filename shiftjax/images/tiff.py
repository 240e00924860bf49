"""TIFF files of any depth, whose bands may be samples, planes or pages."""

import math
import warnings
from typing import Any, BinaryIO, Self

import numpy as np

from shiftjax import limits
from shiftjax.errors import UsageError
from shiftjax.images.files import check_pixels, first_bytes

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Palettes, inks and the like stand for colours, which Pillow works out.
_MEASURED = ("MINISBLACK", "RGB")
# An unnamed axis of at most this length holds bands, beside two that are longer.
_FEW = 32


def is_tiff(file: BinaryIO) -> bool:
    return first_bytes(file, 4) in _SIGNATURES


class Tiff:
    """The image in an open file, of which only the header has been read.

    Attributes:
        bands: Their number, alpha included.
        has_alpha: Whether the last is tagged as alpha.
        is_deep: Whether its values are more than unsigned bytes.
        is_plain: Whether it is one picture of 8 bits, in grey or colour, and perhaps with alpha.
        nodata: The value that GDAL's tag gives to missing pixels.
    """

    def __init__(self, file: BinaryIO) -> None:
        import tifffile

        self._file = tifffile.TiffFile(file, name="image", offset=0)
        if not self._file.pages:
            raise UsageError("It is cut short")
        first = max(self._file.series, key=lambda x: x.keyframe.imagelength * x.keyframe.imagewidth)
        page = first.keyframe
        self._series = [x for x in self._file.series if x.keyframe.shape == page.shape]
        if any(not x.keyframe.is_reduced for x in self._file.series if x not in self._series):
            warnings.warn("A TIFF has pages of several sizes. The largest are read.", stacklevel=1)
        self._axes = _image_axes(first)
        pixels = math.prod(first.shape[axis] for axis in self._axes)
        self.bands = sum(math.prod(x.shape) for x in self._series) // pixels
        self.dtype, is_single = np.dtype(first.dtype), self.bands == page.samplesperpixel
        check_pixels(pixels)
        if self.bands > limits.CHANNELS or self.dtype.kind not in "buif":
            raise UsageError(f"It has {self.bands} band(s) of {self.dtype}, which no model takes")
        ends = np.add(page.dataoffsets, page.databytecounts)
        if ends.max(initial=0) > self._file.filehandle.size:
            raise UsageError("It is cut short")

        # tifffile itself calls a fifth band and those after it unspecified, and a fourth alpha.
        self.has_alpha = is_single and [int(x) for x in page.extrasamples] in ([1], [2])
        kind = getattr(page.photometric, "name", "")
        colours = {"RGB": 3, "MINISBLACK": 1, "MINISWHITE": 1}.get(kind, page.samplesperpixel)
        self.is_deep = self.dtype.kind not in "bu" or self.dtype.itemsize > 1
        is_first = first is self._file.series[0]
        is_picture = is_single and is_first and self.bands - self.has_alpha <= colours
        is_coded = kind not in (*_MEASURED, "MINISWHITE", "PALETTE")
        self.is_plain = is_picture and (is_coded or not self.is_deep)
        self.is_measured = kind in _MEASURED or not self.is_plain
        tag = page.tags.valueof("Orientation", 1)
        self.orientation = int(tag) if tag in range(1, 9) else 1
        nodata = page.tags.valueof("GDAL_NODATA")
        self.nodata = float(nodata) if nodata else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self) -> np.ndarray:
        """The stored pixels, `(height, width, bands)`."""
        arrays = [_bands_last(x) for x in self._series]
        return np.concatenate(arrays, axis=-1)


def _bands_last(series: Any) -> np.ndarray:
    array = series.asarray(maxworkers=1).reshape(series.shape)
    moved = np.moveaxis(array, _image_axes(series), (0, 1))
    return moved.reshape(*moved.shape[:2], -1)


def _image_axes(series: Any) -> tuple[int, int]:
    """The axes of the height and the width.

    tifffile writes an array `(height, width, bands)` as pages of one row each, unless it is told
    otherwise. Where it has not named the pages, only their lengths show what is meant.
    """
    shape, names = series.shape, series.axes
    named = names.index("Y"), names.index("X")
    unnamed = [i for i in range(named[0]) if names[i] in "QI" and shape[i] > 1]
    if not unnamed or "S" in names:
        return named
    pages, rows, columns = (shape[i] for i in (unnamed[-1], *named))
    is_narrow = columns <= _FEW and columns < min(pages, rows)
    if series.kind != "shaped" or len(unnamed) > 1:  # pictures, unless they are too narrow for that
        if rows == columns or not is_narrow or (series.kind != "shaped" and columns > _FEW // 2):
            return named
    elif rows == columns or (pages <= _FEW and pages < min(rows, columns)):
        return named
    elif pages == rows or is_narrow:
        return unnamed[-1], named[0]
    raise UsageError(
        f"Any axis of its shape {shape} could hold the bands. Save it with "
        "tifffile.imwrite(path, pixels, photometric='minisblack', planarconfig='contig'), from "
        "pixels (height, width, bands)"
    )
