"""Decoding only the top of a JPEG, for a crop that needs no more.

No decoder at hand can be told to stop early, but each believes the height in the file's header.
"""

import contextlib
from typing import NamedTuple, Self

from PIL import Image

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_METADATA = 0xE1  # EXIF or XMP, either of which may turn the image
_PIXELS = 0xDA
_SPARE_ROWS = 4  # the colour of a row is interpolated from the rows below it


class Jpeg(NamedTuple):
    """A file's bytes, and where its height stands in them, followed by its width."""

    data: bytes
    place: int

    @classmethod
    def upright(cls, data: bytes) -> Self | None:
        """Returns None unless the bytes are a JPEG that is decoded from the top of the picture."""
        if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
            return None  # one that is cut short must fail whatever its crop
        at, place = 2, None
        while data[at : at + 1] == b"\xff" and at + 9 < len(data):
            if (kind := data[at + 1]) in (_METADATA, _PIXELS):
                return cls(data, place) if place and kind == _PIXELS else None
            place = at + 5 if kind in _SEQUENTIAL_FRAMES else place
            at += 2 + _number(data, at + 2)
        return None

    @property
    def size(self) -> tuple[int, int]:
        return _number(self.data, self.place + 2), _number(self.data, self.place)

    def crop(self, box: tuple[int, int, int, int]) -> Image.Image | None:
        """The pixels that `read_image` has in a box, or None if the file is not sound colour."""
        import imagecodecs  # the same decoder as Pillow's, with less work round it

        left, top, right, bottom = box
        height = min(bottom + _SPARE_ROWS, self.size[1]).to_bytes(2)
        data = b"".join([self.data[: self.place], height, self.data[self.place + 2 :]])
        with contextlib.suppress(imagecodecs.Jpeg8Error):
            pixels = imagecodecs.jpeg8_decode(data)
            if pixels.shape[2:] == (3,) and pixels.itemsize == 1:
                return Image.fromarray(pixels[top:bottom, left:right])
        return None


def _number(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 2])
