"""Opening image files, with every failure reported under the file's name."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from shiftjax import limits
from shiftjax.errors import UsageError, one_line

Encoded: TypeAlias = str | os.PathLike[str] | bytes

_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_NO_SIZE_WARNING = ("ignore", None, Image.DecompressionBombWarning, None, 0)


class UnreadableImage(UsageError):
    """An image that is missing, damaged or too large. The message names it."""


class OtherPixels(UnreadableImage):
    """A sound image that means something else than a model takes it to."""


@contextlib.contextmanager
def opened(source: Encoded, *, name: str | None = None) -> Iterator[BinaryIO]:
    """Opens an image's file. Whatever goes wrong while it is read is reported with its name."""
    name = name or ("in memory" if isinstance(source, bytes) else os.fspath(source))
    try:
        with _file(source) as file:
            yield file
    except UnidentifiedImageError:
        raise UnreadableImage(f"{name} is not an image that Pillow can read.") from None
    except FileNotFoundError:
        raise UnreadableImage(f"Cannot read the image {name}: No such file.") from None
    except OtherPixels as error:
        raise OtherPixels(f"The image {name} does not suit the model. {error}") from None
    except (ConnectionError, MemoryError):
        raise
    except Exception as error:  # decoders raise errors of every kind for damaged files
        cause = getattr(error, "strerror", None) or one_line(error) or type(error).__name__
        raise UnreadableImage(f"Cannot read the image {name}: {cause.rstrip('.')}.") from None


def with_pillow(file: BinaryIO) -> Image.Image:
    """Reads an open file's header."""
    if _NO_SIZE_WARNING not in warnings.filters:  # catch_warnings is not safe among threads
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    if first_bytes(file, 12)[8:] in _HEIC_BRANDS:
        enable_heic()
    try:
        image = Image.open(file)
    except Image.DecompressionBombError:
        check_pixels(limits.PIXELS + 1)
    check_pixels(image.width * image.height)
    return image


def check_pixels(count: int) -> None:
    if count > limits.PIXELS:
        raise UsageError(f"It has more than {limits.PIXELS:,} pixels, so scale it down")


def first_bytes(file: BinaryIO, count: int) -> bytes:
    file.seek(0)
    start = file.read(count)
    file.seek(0)
    return start


def orientation_of(image: Image.Image) -> int:
    """The EXIF tag that says how the stored pixels are turned. 1 is upright."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged metadata leaves the pixels good
        return 1
    return int(tag) if tag in range(1, 9) else 1


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns stored pixels as their EXIF orientation says."""
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = [(1, 1), (1, -1), (-1, -1), (-1, 1)][(orientation - 1) % 4]
    return turned[::down, ::across]


def enable_heic() -> None:
    """Teaches Pillow the format of iPhones, or raises with the name of the extra that does."""
    try:
        import pillow_heif
    except ImportError:
        raise UsageError(
            'HEIC photos need an extra. Run pip install ".[heic]" in your clone of shiftjax.'
        ) from None
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener()


def _file(source: Encoded) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if os.fspath(source).startswith("gs://"):
        import fsspec

        try:
            return io.BytesIO(fsspec.filesystem("gs").cat_file(os.fspath(source)))
        except FileNotFoundError:
            raise
        except Exception as error:  # no fault of the image, so it must not be skipped
            raise ConnectionError(f"Cannot fetch {source}: {one_line(error)}") from error
    return Path(source).open("rb")
