"""Looking at files before it is known whether they are to be read as photos or as bands."""

from collections.abc import Iterable
from typing import BinaryIO

from PIL import Image

from shiftjax.images import photos
from shiftjax.images.bands import Bands, bands_in, is_deep
from shiftjax.images.contract import is_dim, peak_of
from shiftjax.images.files import Encoded, opened, orientation_of, with_pillow
from shiftjax.images.tiff import Tiff, as_picture, is_tiff


def read_header(file: BinaryIO) -> Tiff | Image.Image:
    return Tiff(file) if is_tiff(file) else with_pillow(file)


def check_headers(paths: Iterable[str]) -> list[str]:
    """Opens each image without decoding it, so that a wrong path is reported before any waiting.

    Returns:
        Those that a model of photos may refuse.
    """
    unusual = []
    for path in paths:
        with opened(path) as file:
            x = read_header(file)
            if (x.has_alpha or not x.is_plain) if isinstance(x, Tiff) else is_deep(x):
                unusual.append(path)
    return unusual


def is_scientific(source: Encoded) -> bool:
    """Whether a file holds more than a photo of it would."""
    with opened(source) as file:
        return holds_more_than_a_photo(file)


def peak_in(source: Encoded) -> int:
    """The greatest value of a photo of 16 bits, and 0 for any other file."""
    with opened(source) as file:
        bands = bands_in(file) if holds_more_than_a_photo(file) else None
    return peak_of(bands) if bands and bands.kind == "integer" else 0


def fill_16_bits(peaks: Iterable[int]) -> bool:
    """Whether most photos of 16 bits are bright, so that the others are just dark."""
    dim = [is_dim(peak) for peak in peaks if peak]
    return 2 * sum(dim) < len(dim)


def holds_more_than_a_photo(file: BinaryIO) -> bool:
    if is_tiff(file) and not ((tiff := Tiff(file)).is_plain and tiff.has_alpha):
        return not tiff.is_plain
    with as_picture(file) as image:
        return photos.lost_as_photo(file, image) is not None


def read_either(source: Encoded) -> tuple[Image.Image | Bands, int]:
    """Decodes a file in the way that loses nothing, and gives the EXIF orientation that it had."""
    with opened(source) as file:
        if holds_more_than_a_photo(file):
            return bands_in(file), orientation_in(file)
        with as_picture(file) as image:
            photo = photos.plain(image)
            # Pillow drops a TIFF's tag as it loads.
            return photo, orientation_in(file) if is_tiff(file) else orientation_of(image)


def orientation_in(file: BinaryIO) -> int:
    return Tiff(file).orientation if is_tiff(file) else orientation_of(with_pillow(file))
