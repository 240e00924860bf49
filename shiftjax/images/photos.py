"""Photos: what a viewer would show of a file, in grey or RGB of 8 bits."""

import contextlib
import io
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from shiftjax.errors import UsageError
from shiftjax.images.bands import as_bands, bands_in, is_deep, is_measurement
from shiftjax.images.contract import Contract
from shiftjax.images.files import Encoded, opened, orientation_of, with_pillow
from shiftjax.images.tiff import Tiff, gaps_in, is_tiff

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_KEEPS_ALL = "A model that is trained on such files keeps all that they hold"
_LOWER_BITS = "only the upper 8 of its 16 bits are read"
_FADED = "its last band is taken for alpha, and fades it to white"
_ANY_PHOTO = Contract()


def read_image(
    path: Encoded,
    *,
    name: str | None = None,
    at_least: int | None = None,
    background: Sequence[int] | None = None,
    contract: Contract = _ANY_PHOTO,
) -> Image.Image:
    """Decodes an image to upright grey or RGB pixels of 8 bits.

    Args:
        path: A path, which may start with `gs://`, or the bytes of a file.
        name: What an error calls the image. By default, its path.
        at_least: Lets a JPEG be decoded at 1/2, 1/4 or 1/8 of its size, as long as its short side
            keeps this many pixels.
        background: The grey level or the RGB colour for the pixels that a GeoTIFF calls missing.
        contract: Says what to do with a file that holds more than a photo.
    """
    with opened(path, name=name) as file, _as_photo(file) as image:
        if at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        loss = lost_as_photo(file, image)
        is_film = image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)
        photo = plain(image)  # before any warning, since it may refuse the file
        if loss and loss != _LOWER_BITS and is_tiff(file):  # in other formats alpha is just that
            contract.refuse("bands", f"The model takes photos, so {loss}. {_KEEPS_ALL}.")
        if loss and (deep := bands_in(file)).kind == "integer":
            photo = contract.in_8_bits(deep, photo)
        if loss and not (loss == _LOWER_BITS and contract.bits):
            # Without the file's name, Python shows each kind once.
            warnings.warn(f"An image is read as a photo, so {loss}. {_KEEPS_ALL}.", stacklevel=1)
        elif is_film:
            warnings.warn("Only the first frame of an animation is read.", stacklevel=1)
        if background is not None and (gaps := gaps_in(file)):
            warnings.warn("Missing pixels are given their band's mean.", stacklevel=1)
            photo = photo.convert("L" if len(background) == 1 else "RGB")
            photo.paste(tuple(background), mask=Image.fromarray(np.any(gaps, axis=0)))
        return photo


def lost_as_photo(file: BinaryIO, image: Image.Image) -> str | None:
    """Says what a photo would lack of an image that has not been loaded yet."""
    has_more_bits = is_deep(image)
    if image.format in ("TIFF", None):  # one that tifffile decoded has no format
        tiff = Tiff(file)
        is_whole = tiff.is_plain or (tiff.is_deep and tiff.bands <= len(image.getbands()))
        if not (is_whole or _has_spare_band(tiff, image)):
            return "not all of its bands or pages are read"
        has_more_bits = tiff.is_deep and not tiff.is_plain
    return _FADED if _has_band_as_alpha(image) else _LOWER_BITS if has_more_bits else None


def _has_spare_band(tiff: Tiff, image: Image.Image) -> bool:
    """Editors store padding, or a selection, as a fourth band without a name."""
    return image.mode == "RGB" and tiff.bands == 4 and not is_measurement(tiff.read()[..., 3])


def _has_band_as_alpha(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "LA") and is_measurement(np.asarray(image.getchannel("A")))


def _as_photo(file: BinaryIO) -> Image.Image:
    if not is_tiff(file):
        return with_pillow(file)
    with contextlib.suppress(UnidentifiedImageError):
        return (tiff := Tiff(file)).picture()
    raise UsageError(
        f"It has {tiff.bands} band(s) of {tiff.dtype}, and the model takes photos. {_KEEPS_ALL}"
    )


def plain(image: Image.Image) -> Image.Image:
    """Takes an image to what a viewer shows, in grey or RGB. One that is so is not copied."""
    image.load()
    turn, shown = _TO_UPRIGHT.get(orientation_of(image)), _grey_or_rgb(image)
    if turn is not None:  # cameras store photos as the sensor lay
        shown = shown.transpose(turn)
    if shown is not image:
        shown.info = {}  # or a second pass would turn it again
    return shown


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


def as_image(image: Any, contract: Contract = _ANY_PHOTO) -> Image.Image:
    """Takes a Pillow image or a uint8 array to upright grey or RGB pixels of 8 bits."""
    is_array = not isinstance(image, Image.Image)
    image = _of_array(np.asarray(image)) if is_array else image
    if (is_array or image.format == "TIFF") and _has_band_as_alpha(image):
        contract.refuse("bands", f"The model takes photos, so {_FADED}.")
    photo = plain(image)
    return contract.in_8_bits(as_bands(image), photo) if image.mode.startswith("I") else photo


def _of_array(pixels: np.ndarray) -> Image.Image:
    has_shape = pixels.ndim >= 2 and pixels.shape[2:] in [(), (1,), (3,), (4,)]
    if pixels.dtype != np.uint8 or not has_shape:
        raise UsageError(
            "Expected one Pillow image or one uint8 array (height, width[, channels]), "
            f"got {pixels.dtype} of shape {pixels.shape}."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
