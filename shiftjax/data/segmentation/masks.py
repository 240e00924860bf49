"""Reading mask files, as people save them."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shiftjax.errors import UsageError
from shiftjax.images import bands
from shiftjax.images.files import opened, orientation_of
from shiftjax.images.inspection import holds_more_than_a_photo, orientation_in
from shiftjax.images.tiff import Gaps, as_picture, gaps_in

Colour = int | Sequence[int]
Palette = Mapping[int, Colour]

# An editor takes 8 bits to 16 by this factor.
_WIDENING = 257
# Nobody shows classes in grey levels below this, so those are labels.
_TOO_DARK = 64


class Manner(NamedTuple):
    """How a file's pixels give labels. None is a question that the file does not raise.

    Attributes:
        by_alpha: Whether a file with alpha is a stencil: one colour, drawn by its transparency.
        by_index: Whether a palette's indices are the labels, and not its grey levels.
        is_widened: Whether 16-bit colour holds 8-bit values that were scaled up.
        keeps_zero: Whether zero is a label, although a GeoTIFF calls it nodata.
    """

    by_alpha: bool | None = None
    by_index: bool | None = None
    is_widened: bool | None = None
    keeps_zero: bool | None = None

    def within(self, whole: "Manner") -> "Manner":
        """The answers of a whole set, to the questions that this file raises."""
        return Manner(*(None if x is None else y for x, y in zip(self, whole, strict=True)))


class Mask(NamedTuple):
    """A mask file, upright by its own EXIF tag.

    Attributes:
        labels: The label of each pixel.
        palette: If those are a palette's indices, the colour of each index.
        manner: How it was read.
        is_one_colour: Whether its pixels differ by their alpha at most.
        has_orientation: Whether it has an EXIF tag that turns it.
        missing: Marks the pixels that have no label, whatever `labels` holds there.
    """

    labels: np.ndarray
    palette: Palette
    manner: Manner
    is_one_colour: bool
    has_orientation: bool
    missing: np.ndarray | None = None

    @property
    def known(self) -> np.ndarray:
        """The labels of the pixels that are not missing."""
        return self.labels if self.missing is None else self.labels[~self.missing]


def read_mask(
    path: Path,
    colours: Sequence[Colour] | None,
    manner: Manner | None = None,
    nodata_is_label: bool | None = None,
) -> Mask:
    """A label is what the file holds, or its colour's place in `colours` if those are given.

    Without a `manner`, the file is read as it would be if it were the only one.
    """
    pixels, alpha, palette, has_orientation, gaps = _decoded(path, as_indices=colours is None)
    if gaps and nodata_is_label:
        gaps = gaps._replace(is_nodata=np.zeros_like(gaps.is_nodata))
    is_one_colour = bool((pixels == pixels[0, 0]).all())
    if manner is None:
        is_deep_colour = pixels.shape[2] > 1 and pixels.dtype.itemsize == 2
        manner = Manner(
            None if alpha is None or colours is not None else is_one_colour and not alpha.all(),
            True if palette else None,
            not (pixels % _WIDENING).any() if is_deep_colour else None,
            False if gaps and colours is None and (pixels[gaps.is_nodata] == 0).any() else None,
        )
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
    if colours is None and (pixels != pixels[..., :1]).any():
        raise UsageError(
            f"The mask {path} is colour-coded. Give the colour of each class in `colours`, and "
            "make sure that the file is lossless."
        )
    labels = pixels[..., 0]
    if colours is not None:
        labels, is_listed = _places_in(colours, pixels)
        if gaps:  # a colour that was given a class is no gap
            missing = gaps.hidden | (gaps.is_nodata & ~is_listed)
        if (strays := pixels[~is_listed if missing is None else ~(is_listed | missing)]).size:
            colour = tuple(strays[0].tolist()) if strays.shape[1] > 1 else strays[0, 0]
            raise UsageError(f"The mask {path} has the colour {colour}, which is not in `colours`.")
    by_index = dict(enumerate(map(tuple, palette)))
    return Mask(labels.astype(np.int32), by_index, manner, is_one_colour, has_orientation, missing)


def shared_manner(masks: Mapping[Path, Mask], labels: Mapping[Path, Collection[int]]) -> Manner:
    """Decides for a whole set, given the labels that each mask has when it is read alone."""
    with_alpha = [x for x in masks.values() if x.manner.by_alpha is not None]
    # A stencil whose object fills it has no transparent pixel.
    by_alpha = any(x.manner.by_alpha for x in with_alpha) and all(
        x.is_one_colour for x in with_alpha
    )
    if not by_alpha and (
        odd := [path for path, x in masks.items() if x.manner.by_alpha and len(labels[path]) > 1]
    ):
        other = next(
            path for path, x in masks.items() if x.manner.by_alpha is False and not x.is_one_colour
        )
        raise UsageError(
            f"The mask {odd[0]} is drawn by its transparency, and {other} by its values. Save all "
            "masks in one way."
        )
    # An optimiser gives some grey masks a palette, and numbers its levels from 0.
    plain = {label for path, x in masks.items() if not x.palette for label in labels[path]}
    used = {colour for x in masks.values() for colour in x.palette.values()}
    by_index = not used <= {(level,) * 3 for level in plain | set(range(_TOO_DARK))}
    is_widened = all(x.manner.is_widened is not False for x in masks.values())
    return Manner(by_alpha, by_index, is_widened)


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


def check_palettes(palettes: Mapping[Path, Palette]) -> None:
    """Compares the indices that each mask uses. Optimisers renumber them, file by file."""
    index_of: dict[Colour, tuple[int, Path]] = {}
    colour_of: dict[int, tuple[Colour, Path]] = {}
    doubt = None
    for path, palette in palettes.items():
        if len(set(palette.values())) < len(palette):  # its colours do not tell labels apart
            continue
        for index, colour in palette.items():
            first_index, other = index_of.setdefault(colour, (index, path))
            if first_index != index:
                raise UsageError(
                    f"The colour {colour} has the index {index} in the mask {path}, but "
                    f"{first_index} in {other}. Give the colour of each class in `colours`."
                )
            first_colour, other = colour_of.setdefault(index, (colour, path))
            if first_colour != colour:
                doubt = f"Index {index} has one colour in {path} and another in {other}."
    if doubt:
        advice = "If the colours mean the classes, list them in the setting `colours`."
        warnings.warn(f"{doubt} {advice}", stacklevel=2)


def _places_in(colours: Sequence[Colour], pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's place among the colours, and whether it has one."""

    def packed(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (*values.shape[:-1], 3)).astype(np.int64) @ [2**32, 2**16, 1]

    table, codes = np.array([packed(np.atleast_1d(x)) for x in colours]), packed(pixels)
    order = np.argsort(table)
    places = order[np.searchsorted(table, codes, sorter=order) % len(table)]
    return places, table[places] == codes
