"""TIFF files of any depth, whose bands may be samples, planes or pages."""

import io
import math
import struct
import warnings
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from shiftjax import limits
from shiftjax.errors import UsageError
from shiftjax.images.files import check_pixels, first_bytes, upright, with_pillow

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Palettes, inks and the like stand for colours, which Pillow works out.
_MEASURED = ("MINISBLACK", "RGB")
# An unnamed axis of at most this length holds bands, beside two that are longer.
_FEW = 32
# Compressions that tifffile decodes, and Pillow's wheels do not.
_BEYOND_PILLOW = ("LERC", "WEBP", "JPEGXL", "JPEGXR", "JPEG2000", "APERIO_JP2000", "PNG")


class Gaps(NamedTuple):
    """The missing pixels of an upright image. Both kinds are marked in `(height, width)`.

    Attributes:
        hidden: Those that its mask hides, or that are NaN.
        is_nodata: Those that have its nodata value in all bands. A colour may well lack one.
    """

    hidden: np.ndarray
    is_nodata: np.ndarray


def is_tiff(file: BinaryIO) -> bool:
    return first_bytes(file, 4) in _SIGNATURES


def as_picture(file: BinaryIO) -> Image.Image:
    """Opens a file of any format as one of Pillow's images, whatever a TIFF's compression."""
    return Tiff(file).picture() if is_tiff(file) else with_pillow(file)


def gaps_in(file: BinaryIO) -> Gaps | None:
    """Returns None for a file of any format that has no missing pixels."""
    return Tiff(file).gaps() if is_tiff(file) else None


class Tiff:
    """The image in an open file, of which only the header has been read. It needs no closing.

    Attributes:
        bands: Their number, alpha included.
        has_alpha: Whether the last is tagged as alpha.
        is_deep: Whether its values are more than unsigned bytes.
        is_plain: Whether it is one picture of 8 bits, in grey or colour, and perhaps with alpha.
        nodata: The value that GDAL's tag gives to missing pixels.
    """

    def __init__(self, file: BinaryIO) -> None:
        import tifffile

        self._stream, self._file = file, tifffile.TiffFile(file, name="image", offset=0)
        if not self._file.pages:
            raise UsageError("It is cut short")
        masks = [x for x in self._file.series if x.keyframe.is_mask]
        images = [x for x in self._file.series if x not in masks] or masks
        first = max(images, key=lambda x: math.prod(_size(x)))
        page = first.keyframe
        self._page: Any = page
        self._series = [x for x in images if x.keyframe.shape == page.shape]
        self._masks = [x for x in masks if x not in images and _size(x) == _size(first)]
        if any(not x.keyframe.is_reduced for x in images if x not in self._series):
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
        self._kind = kind = getattr(page.photometric, "name", "")
        colours = {"RGB": 3, "MINISBLACK": 1, "MINISWHITE": 1}.get(kind, page.samplesperpixel)
        self.is_deep = self.dtype.kind not in "bu" or self.dtype.itemsize > 1
        is_picture = is_single and self.bands - self.has_alpha <= colours
        is_coded = kind not in (*_MEASURED, "MINISWHITE", "PALETTE")
        self.is_plain = is_picture and (is_coded or not self.is_deep)
        self.is_measured = kind in _MEASURED or not self.is_plain
        tag = page.tags.valueof("Orientation", 1)
        self.orientation = int(tag) if tag in range(1, 9) else 1
        nodata = page.tags.valueof("GDAL_NODATA")
        self.nodata = float(nodata.replace(",", ".")) if nodata else None

    def read(self) -> np.ndarray:
        """The stored pixels, `(height, width, bands)`."""
        return np.concatenate([_bands_last(x) for x in self._series], axis=-1)

    def hidden(self) -> np.ndarray | bool:
        """Marks what its internal mask hides of the upright image, `(height, width, 1)`."""
        if not self._masks:
            return False
        masks = np.concatenate([_bands_last(x) for x in self._masks], axis=-1)
        return upright(np.atleast_3d(~masks.all(axis=-1)), self.orientation)

    def gaps(self) -> Gaps | None:
        if self.nodata is None and not self._masks and self.dtype.kind != "f":
            return None
        pixels = upright(self.read(), self.orientation)[..., : self.bands - self.has_alpha]
        with np.errstate(over="ignore"):
            is_nodata = pixels == (np.nan if self.nodata is None else self.nodata)
        gaps = Gaps((self.hidden() | np.isnan(pixels)).any(axis=-1), is_nodata.all(axis=-1))
        return gaps if np.any(gaps) else None

    def picture(self) -> Image.Image:
        """As one of Pillow's images, with its palette and its orientation."""
        page, is_simple = self._page, self.is_plain and self._kind in (*_MEASURED, "PALETTE")
        if is_simple and _compression(page).startswith(_BEYOND_PILLOW):
            pixels = self.read()
            image = Image.fromarray(pixels[..., 0] if self.bands == 1 else pixels)
            if self._kind == "PALETTE":
                image.putpalette((page.colormap.T >> 8).astype(np.uint8).tobytes())
            image.getexif()[ExifTags.Base.Orientation] = self.orientation
            return image
        if page.offset == self._file.pages.first.offset:
            return with_pillow(self._stream)
        # Pillow reads the page that the header points to, which may be a scan's thumbnail.
        data = first_bytes(self._stream, -1)
        pointer = struct.pack(self._file.tiff.offsetformat, page.offset)
        return with_pillow(io.BytesIO(data[: len(pointer)] + pointer + data[2 * len(pointer) :]))


def _size(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _compression(page: Any) -> str:
    return getattr(page.compression, "name", "")


def _bands_last(series: Any) -> np.ndarray:
    if _compression(series.keyframe) == "LERC":
        array = np.stack([_decode_lerc(page) for page in series.pages])
    else:
        array = series.asarray(maxworkers=1)
    moved = np.moveaxis(array.reshape(series.shape), _image_axes(series), (0, 1))
    return moved.reshape(*moved.shape[:2], -1)


def _decode_lerc(page: Any) -> np.ndarray:
    """A page in the shape that tifffile calls `shaped`, by the tiles' masks, which it drops."""
    key = page.keyframe
    pixels = np.full(key.shaped, key.nodata, key.dtype)  # a sparse file leaves tiles out
    for data, index in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts):
        if data is not None:
            _, (plane, depth, top, left, _), (_, rows, columns, _) = key.decode(None, index)
            place = pixels[plane, depth, top : top + rows, left : left + columns]
            place[:] = _lerc_tile(data, key)[: place.shape[0], : place.shape[1]]
    return pixels


def _lerc_tile(data: bytes, key: Any) -> np.ndarray:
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
