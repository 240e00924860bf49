"""Reading mask files, as people save them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shiftjax.errors import UsageError
from shiftjax.images import bands
from shiftjax.images.files import opened, orientation_of
from shiftjax.images.inspection import holds_more_than_a_photo, orientation_in
from shiftjax.images.tiff import Gaps, as_picture, gaps_in
from shiftjax.preprocessing import Labels
from shiftjax.preprocessing.labels import Colour

Palette = Mapping[int, Colour]

# An editor takes 8 bits to 16 by this factor.
_WIDENING = 257


class Mask(NamedTuple):
    """A mask file, upright by its own EXIF tag.

    Attributes:
        labels: The label of each pixel.
        palette: If those are a palette's indices, the colour of each index.
        answers: What it says, taken alone, to those questions of `Labels` that it raises.
        is_one_colour: Whether its pixels differ by their alpha at most.
        has_orientation: Whether it has an EXIF tag that turns it.
        missing: Marks the pixels that have no label, whatever `labels` holds there.
    """

    labels: np.ndarray
    palette: Palette
    answers: Mapping[str, bool]
    is_one_colour: bool
    has_orientation: bool
    missing: np.ndarray | None = None


def read_mask(path: Path, how: Labels) -> Mask:
    """A label is what the file holds, or else the one that has its colour."""
    pixels, alpha, palette, has_orientation, gaps = _decoded(path, as_indices=not how.by_colour)
    if gaps and how.nodata_is_label:
        gaps = gaps._replace(is_nodata=np.zeros_like(gaps.is_nodata))
    is_one_colour = bool((pixels == pixels[0, 0]).all())
    answers: dict[str, Any] = {}
    if alpha is not None and not how.by_colour:
        answers["by_alpha"] = is_one_colour and not alpha.all()
    if palette:
        answers["by_index"] = True
    if pixels.shape[2] > 1 and pixels.dtype.itemsize == 2:
        answers["is_widened"] = not (pixels % _WIDENING).any()
    if gaps and not how.by_colour and (pixels[gaps.is_nodata] == 0).any():
        answers["keeps_zero"] = False
    manner = Labels(**answers | {x: y for x in answers if (y := getattr(how, x)) is not None})
    missing = None
    if gaps:
        missing = gaps.hidden | (gaps.is_nodata & (not manner.keeps_zero))
        if pixels.dtype.kind == "f":  # NaN and the largest float stand for no integer
            pixels = np.where(missing[..., None] & ~(np.abs(pixels) < 2**31), 0, pixels)
    if manner.by_alpha:
        pixels = np.atleast_3d(alpha)  # type: ignore[arg-type]
    if manner.by_index is False:
        pixels, palette = np.array(palette)[pixels[..., 0]], []
    if manner.is_widened:
        pixels = pixels // _WIDENING
    if pixels.dtype.kind == "f" and (pixels != np.round(pixels)).any():
        raise UsageError(f"The mask {path} has values that are not whole numbers.")
    if not how.by_colour and (pixels != pixels[..., :1]).any():
        raise UsageError(
            f"The mask {path} is colour-coded. Give the colour of each class in `colours`, and "
            "make sure that the file is lossless."
        )
    labels = pixels[..., 0]
    if how.by_colour:
        labels, is_listed = _labels_of(dict(how.colours), pixels)
        if gaps:  # a colour that was given a class is no gap
            missing = gaps.hidden | (gaps.is_nodata & ~is_listed)
        if (strays := pixels[~is_listed if missing is None else ~(is_listed | missing)]).size:
            colour = tuple(strays[0].tolist()) if strays.shape[1] > 1 else strays[0, 0]
            raise UsageError(f"The mask {path} has the colour {colour}, which is not in `colours`.")
    by_index = dict(enumerate(map(tuple, palette)))
    return Mask(labels.astype(np.int32), by_index, answers, is_one_colour, has_orientation, missing)


def are_blank(paths: Iterable[Path], ignored: Sequence[int]) -> bool:
    """Whether these files hold one value, or only `ignored` ones, as if labels are withheld."""
    seen = set()
    for path in paths:
        try:
            pixels, alpha, *_ = _decoded(path, as_indices=False)
        except UsageError:  # it is reported if its split is used
            return False
        pixels = np.where(np.isin(pixels, ignored), 0, pixels)
        seen.add(tuple(pixels[0, 0].tolist()))
        if len(seen) > 1 or (pixels != pixels[0, 0]).any() or (alpha is not None and np.ptp(alpha)):
            return False
    return True


def _decoded(
    path: Path, as_indices: bool
) -> tuple[np.ndarray, np.ndarray | None, list[list[int]], bool, Gaps | None]:
    """The values of one or three channels, the alpha, the palette, whether it is turned, gaps."""
    with opened(path) as file:
        gaps = gaps_in(file)
        if holds_more_than_a_photo(file):
            stored, palette, is_lossy = bands.bands_in(file), [], False
            pixels, has_alpha = stored.pixels, stored.has_alpha
            is_turned = orientation_in(file) != 1
        else:
            with as_picture(file) as image:
                is_lossy, is_turned = image.format in ("JPEG", "MPO"), orientation_of(image) != 1
                mask = ImageOps.exif_transpose(image)
            as_indices &= mask.mode in ("P", "PA")
            palette = np.reshape((as_indices and mask.getpalette()) or [], (-1, 3)).tolist()
            has_alpha = mask.mode in ("RGBA", "LA")
            if not (as_indices or has_alpha):
                mask = mask.convert("L" if Image.getmodebase(mask.mode) == "L" else "RGB")
            pixels = np.atleast_3d(np.asarray(mask))[..., : 1 if as_indices else None]
    if is_lossy:
        raise UsageError(
            f"The mask {path} is a JPEG, which blurs its labels. Export it again as a PNG, or "
            "threshold it and save that as a PNG."
        )
    if (count := pixels.shape[2] - has_alpha) not in (1, 3):
        raise UsageError(f"The mask {path} has {count} bands. Save one, with each pixel's label.")
    return pixels[..., :count], pixels[..., -1] if has_alpha else None, palette, is_turned, gaps


def _labels_of(colours: Palette, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The label of each pixel's colour, and whether it has one."""

    def packed(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (*values.shape[:-1], 3)).astype(np.int64) @ [2**32, 2**16, 1]

    table, codes = np.array([packed(np.atleast_1d(x)) for x in colours.values()]), packed(pixels)
    order = np.argsort(table)
    places = order[np.searchsorted(table, codes, sorter=order) % len(table)]
    return np.array(list(colours))[places], table[places] == codes
