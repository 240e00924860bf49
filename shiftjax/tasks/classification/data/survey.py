"""A quick look at a folder's images, so that a bad file stops a run before it starts."""

import numpy as np

from shiftjax.data import listing
from shiftjax.data.source import Source, in_threads
from shiftjax.images import UnreadableImage, read_bands, read_image
from shiftjax.images.files import opened
from shiftjax.images.inspection import is_scientific, read_header
from shiftjax.images.tiff import Tiff

_MOST_LOCAL, _MOST_REMOTE = 10_000, 100
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82", "GIF": b"\x00;"}
# Formats without an ending show a cut only when decoded, which is done up to this many pixels.
_CHEAP_PIXELS = 2**18


def check_images(source: Source, can_skip: bool = True) -> None:
    """Raises if a file is no image, too large or cut short. Large folders are only sampled."""
    records = source.records
    if not source.root:
        return
    most = _MOST_REMOTE if listing.is_remote(source.root) else _MOST_LOCAL
    indices = np.linspace(0, len(records) - 1, min(most, len(records))).round().astype(int)
    paths = [records[i]["image"] for i in indices]
    if faults := sorted(filter(None, in_threads(_fault, paths, "Checking"))):
        others = f" {len(faults) - 1} more cannot be read." if len(faults) > 1 else ""
        raise UnreadableImage(f"{faults[0]}{others} {advice(can_skip)}")


def advice(can_skip: bool) -> str:
    """What to do about unreadable files."""
    return f"Replace or remove such files{', or skip them with `skip_unreadable`' * can_skip}."


def _fault(path: str) -> str | None:
    try:
        with opened(path) as file, read_header(file) as image:
            if isinstance(image, Tiff):  # its header shows whether it is cut short
                return None
            if ending := _ENDINGS.get(image.format or ""):
                is_suspect = listing.filesystem(path).cat_file(path, start=-len(ending)) != ending
            else:
                is_suspect = image.width * image.height <= _CHEAP_PIXELS
        if is_suspect:  # not yet a fault: phones append their own data to a photo
            read_bands(path) if is_scientific(path) else read_image(path, at_least=1)
    except UnreadableImage as error:
        return str(error)
    return None
