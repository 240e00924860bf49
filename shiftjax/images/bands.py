"""Scientific images: any number of bands, with the values that their files hold."""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO, Self

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.images.files import Encoded, first_bytes, opened, orientation_of, upright
from shiftjax.images.tiff import Tiff, as_picture, gaps_in, is_tiff

# Numbers of different kinds are seldom on one scale, so a model takes only one.
KINDS = ("8-bit", "integer", "float")


@dataclasses.dataclass(frozen=True, eq=False)
class Bands:
    """An upright image. It has what preprocessing uses of Pillow's, which hold four bands at most.

    Attributes:
        pixels: Its values, `(height, width, bands)`.
        kind: Which of `KINDS` the file's numbers are.
        has_alpha: Whether the file calls the last band alpha.
        nodata: The value that the file gives to missing pixels.
        hidden: Marks other pixels that the file calls missing, `(height, width, 1)`.
    """

    pixels: np.ndarray
    kind: str
    has_alpha: bool = False
    nodata: float | None = None
    hidden: np.ndarray | bool = False

    @classmethod
    def of(cls, pixels: np.ndarray, **others: Any) -> Self:
        is_narrow = pixels.dtype.itemsize == 1
        kind = "float" if pixels.dtype.kind == "f" else "8-bit" if is_narrow else "integer"
        return cls(np.atleast_3d(pixels), kind, **others)

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.pixels, dtype, copy=copy)

    def values(self, count: int, kind: str) -> np.ndarray:
        """Returns float32 pixels with NaN where one is missing, or raises if they are not such.

        A model that takes one band less leaves an alpha out.
        """
        total = self.pixels.shape[2]
        if (made := self.for_model(count)) is not self:
            return made.values(count, kind)
        if not (fits := count in (total, total - self.has_alpha)) or kind != self.kind:
            raise UsageError(
                f"It has {total} band(s) of {self.kind} values, but the model takes {count} "
                f"of {kind} values. Save it as the other training images are"
                + ", or set `accept` to kind if their units are the same"
                * fits
            )
        stored = self.pixels[..., :count]
        with np.errstate(over="ignore"):
            values = stored.astype(np.float32)
            is_missing = False if self.nodata is None else values == np.float32(self.nodata)
        values[is_missing | self.hidden | np.isinf(values)] = np.nan
        return values

    def for_model(self, count: int) -> "Bands":
        """Stored runs took the internal mask of a single band for a second, and still need it."""
        if count != 2 or self.pixels.shape[2] != 1 or not np.ndim(self.hidden):
            return self
        warnings.warn("The model takes two bands, so a TIFF's mask is the second.", stacklevel=1)
        return Bands(
            np.dstack([self.pixels, np.logical_not(self.hidden)]), self.kind, nodata=self.nodata
        )

    def resize(self, size: Sequence[int], resample: Image.Resampling, box: Any = None) -> "Bands":
        if box is None and tuple(size) == self.size:
            return self
        planes = map(Image.fromarray, np.moveaxis(self.pixels, 2, 0).astype(np.float32, order="C"))
        resized = [np.asarray(x.resize((size[0], size[1]), resample, box)) for x in planes]
        return Bands(np.stack(resized, axis=-1), self.kind)

    def crop(self, box: tuple[int, int, int, int]) -> "Bands":
        left, top, right, bottom = box
        return Bands(self.pixels[top:bottom, left:right], self.kind)

    def copy(self) -> "Bands":
        return dataclasses.replace(self, pixels=self.pixels.copy())


def read_bands(source: Encoded, *, name: str | None = None) -> Bands:
    """Decodes an image, and keeps its full range and all its bands."""
    with opened(source, name=name) as file:
        return bands_in(file)


def bands_in(file: BinaryIO) -> Bands:
    if is_tiff(file) and (tiff := Tiff(file)).is_measured:
        pixels, hidden = upright(tiff.read(), tiff.orientation), tiff.hidden()
        return Bands.of(pixels, has_alpha=tiff.has_alpha, nodata=tiff.nodata, hidden=hidden)
    hidden = np.any(gaps, axis=0)[..., None] if (gaps := gaps_in(file)) else False
    with as_picture(file) as image:
        if not (image.format == "PNG" and is_deep(image)):
            return dataclasses.replace(as_bands(image), hidden=hidden)
        import imagecodecs  # Pillow would drop the lower half of 16-bit colour

        pixels = np.atleast_3d(imagecodecs.png_decode(first_bytes(file, -1)))
        return Bands.of(upright(pixels, orientation_of(image)), has_alpha=pixels.shape[2] % 2 == 0)


def as_bands(image: Any) -> Bands:
    """Takes a Pillow image or an array `(height, width[, bands])`."""
    if isinstance(image, Bands):
        return image
    if not isinstance(image, Image.Image):
        pixels = np.asarray(image)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif":
            raise UsageError(
                "Expected a path, one Pillow image or one array (height, width[, bands]), got "
                f"{pixels.dtype} of shape {pixels.shape}."
            )
        return Bands.of(pixels)
    image.load()
    orientation, has_alpha = orientation_of(image), image.has_transparency_data
    if image.mode[0] in "IF":
        return Bands.of(upright(np.asarray(image), orientation))
    mode = ("L" if Image.getmodebase(image.mode) == "L" else "RGB") + "A" * has_alpha
    return Bands.of(upright(np.asarray(image.convert(mode)), orientation), has_alpha=has_alpha)


def is_deep(image: Image.Image) -> bool:
    """Whether the file of an image that is not yet loaded has more than 8 bits a value."""
    tiles = getattr(image, "tile", ())
    return image.mode[0] in "IF" or any(re.search(";16[BLN]", str(tile[3])) for tile in tiles)


def is_measurement(alpha: np.ndarray) -> bool:
    """What real transparency shows is mostly opaque. A band such as the infrared seldom is."""
    sample = alpha[:: max(len(alpha) // 64, 1)]
    opaque = 1 if alpha.dtype.kind == "f" else 256**alpha.dtype.itemsize - 1
    between, full = np.sum((sample != 0) & (sample != opaque)), np.sum(sample == opaque)
    return bool(between > full and np.ptp(sample) > 0)
