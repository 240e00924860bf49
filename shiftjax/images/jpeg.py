"""Decoding only the top of a JPEG, for a crop that needs no more.

No decoder at hand can be told to stop early, but each believes the height in the file's header.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from PIL import Image

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_METADATA = 0xE1  # EXIF or XMP, either of which may turn the image
_PIXELS = 0xDA
_SPARE_ROWS = 4  # the colour of a row is interpolated from the rows below it


def crop(data: bytes, box_in: Callable[[int, int], Any], below: int) -> Image.Image | None:
    """The pixels that `read_image` has in the box for a file's width and height.

    Returns None unless it is a sound, upright JPEG in colour, whose short side is `below` a length.
    """
    if not (place := _place_of_size(data)):
        return None
    height, width = _number(data, place), _number(data, place + 2)
    if not 0 < min(height, width) < below:
        return None
    import imagecodecs  # the same decoder as Pillow's, with less work round it

    left, top, right, bottom = box_in(width, height)
    rows = min(bottom + _SPARE_ROWS, height).to_bytes(2)
    with contextlib.suppress(imagecodecs.Jpeg8Error):
        pixels = imagecodecs.jpeg8_decode(b"".join([data[:place], rows, data[place + 2 :]]))
        if pixels.shape[2:] == (3,) and pixels.itemsize == 1:
            return Image.fromarray(pixels[top:bottom, left:right])
    return None


def _place_of_size(data: bytes) -> int | None:
    """Where the height and the width stand in a JPEG that is decoded from the picture's top."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None  # one that is cut short must fail whatever its crop
    at, place = 2, None
    while data[at : at + 1] == b"\xff" and at + 9 < len(data):
        if (kind := data[at + 1]) in (_METADATA, _PIXELS):
            return place if kind == _PIXELS else None
        place = at + 5 if kind in _SEQUENTIAL_FRAMES else place
        at += 2 + _number(data, at + 2)
    return None


def _number(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 2])
