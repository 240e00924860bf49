"""Single images on the host: opening them as people save them, and cutting parts out."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from shiftjax.errors import UsageError, one_line

# Room for a phone's 108 megapixels, and for half a gigabyte in memory.
MAX_PIXELS = 128_000_000

Encoded = str | os.PathLike[str] | bytes

_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_NO_SIZE_WARNING = ("ignore", None, Image.DecompressionBombWarning, None, 0)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImage(UsageError):
    """An image that is missing, damaged or too large. The message names it."""


def read_image(
    path: Encoded, *, name: str | None = None, at_least: int | None = None
) -> Image.Image:
    """Decodes an image to upright grey or RGB pixels of 8 bits.

    Args:
        path: A path, which may start with `gs://`, or the bytes of a file.
        name: What an error calls the image. By default, its path.
        at_least: Lets a JPEG be decoded at 1/2, 1/4 or 1/8 of its size, as long as its short side
            keeps this many pixels.
    """
    with opened(path, name=name) as image:
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        return _plain(image)


@contextlib.contextmanager
def opened(source: Encoded, *, name: str | None = None) -> Iterator[Image.Image]:
    """Opens an image. Whatever goes wrong while it is read is reported with its name."""
    name = name or ("in memory" if isinstance(source, bytes) else os.fspath(source))
    too_large = f"It has more than {MAX_PIXELS:,} pixels, so scale it down"
    if _NO_SIZE_WARNING not in warnings.filters:  # catch_warnings is not safe among threads
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    try:
        with _file(source) as file:
            if file.read(12)[8:] in _HEIC_BRANDS:
                enable_heic()
            with Image.open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise UsageError(too_large)
                yield image
    except UnidentifiedImageError:
        raise UnreadableImage(f"{name} is not an image that Pillow can read.") from None
    except Image.DecompressionBombError:
        raise UnreadableImage(f"Cannot read the image {name}: {too_large}.") from None
    except FileNotFoundError:
        raise UnreadableImage(f"Cannot read the image {name}: No such file.") from None
    except (ConnectionError, MemoryError):
        raise
    except Exception as error:  # decoders raise errors of every kind for damaged files
        cause = getattr(error, "strerror", None) or one_line(error) or type(error).__name__
        raise UnreadableImage(f"Cannot read the image {name}: {cause.rstrip('.')}.") from None


def check_headers(paths: Iterable[str]) -> None:
    """Opens each image without decoding it, so that a wrong path is reported before any waiting."""
    for path in paths:
        with opened(path):
            pass


def enable_heic() -> None:
    """Teaches Pillow the format of iPhones, or raises with the name of the extra that does."""
    try:
        import pillow_heif
    except ImportError:
        raise UsageError("HEIC photos need an extra: pip install 'shiftjax[heic]'.") from None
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


def _plain(image: Image.Image) -> Image.Image:
    """Takes an image to what a viewer shows, in grey or RGB. One that is so is not copied."""
    image.load()
    try:
        turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata leaves the pixels good
        turn = None
    plain = _grey_or_rgb(image)
    if turn is not None:  # cameras store photos as the sensor lay
        plain = plain.transpose(turn)
    if plain is not image:
        plain.info = {}  # or a second pass would turn it again
    return plain


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion would clip these
        pixels = np.asarray(image)
        if pixels.min() < 0 or pixels.max() >= 2**16:
            raise UsageError("Expected pixels of 8 or 16 bits, got larger or negative ones.")
        return Image.fromarray((pixels >> 8).astype(np.uint8))
    if image.mode == "F":
        raise UsageError("Expected pixels of 8 or 16 bits. Floating-point ones have no scale.")
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        # The colour under a transparent pixel is whatever an editor left there.
        layer, white = image.convert(mode + "A"), Image.new(mode, image.size, "white")
        white.paste(layer, mask=layer)
        return white
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with contextlib.suppress(ImageCms.PyCMSError):  # inks mean what their profile says
            screen = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode=mode)
            image = shown or image
    return image if image.mode == mode else image.convert(mode)


def as_image(image: Any) -> Image.Image:
    """Takes a Pillow image or a uint8 array to upright grey or RGB pixels of 8 bits."""
    if isinstance(image, Image.Image):
        return _plain(image)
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
    return _grey_or_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def cut(x: np.ndarray, corner: Any, size: tuple[int, int], fill: Any = 0) -> np.ndarray:
    """Returns the part of one image or mask that starts at `corner`, filled beyond its edges."""
    part = np.full((*size, *x.shape[2:]), fill, x.dtype)
    start, stop = np.clip([corner, np.add(corner, size)], 0, x.shape[:2])
    inside = x[start[0] : stop[0], start[1] : stop[1]]
    top, left = np.maximum(start - corner, 0)
    part[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return part
