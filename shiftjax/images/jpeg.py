"""Decoding only the top of a JPEG, for a crop that needs no more.

Pillow cannot stop early, but its decoder believes the height in the file's header.
"""

from typing import NamedTuple, Self

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_METADATA = 0xE1  # EXIF or XMP, either of which may turn the image
_RESTARTS = 0xDD  # with these, damage below a crop can stop the decoder, which otherwise recovers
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
            if (kind := data[at + 1]) in (_METADATA, _RESTARTS, _PIXELS):
                return cls(data, place) if place and kind == _PIXELS else None
            place = at + 5 if kind in _SEQUENTIAL_FRAMES else place
            at += 2 + _number(data, at + 2)
        return None

    @property
    def size(self) -> tuple[int, int]:
        return _number(self.data, self.place + 2), _number(self.data, self.place)

    def top(self, rows: int) -> bytes:
        """A file with the same first `rows`, and few others."""
        height = min(rows + _SPARE_ROWS, self.size[1]).to_bytes(2)
        return b"".join([self.data[: self.place], height, self.data[self.place + 2 :]])


def _number(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 2])
