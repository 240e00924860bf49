"""Reading mask files, as people save them."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shiftjax.errors import UsageError
from shiftjax.images import opened

Colour = int | Sequence[int]
Palette = Mapping[int, Colour]


class Mask(NamedTuple):
    """The label of each pixel and, if those are a palette's indices, the colour of each index."""

    labels: np.ndarray
    palette: Palette


def read_mask(path: Path, colours: Sequence[Colour] | None) -> Mask:
    """A label is what the file holds, or its colour's place in `colours` if those are given."""
    with opened(path) as image:
        is_lossy, mask = image.format in ("JPEG", "MPO"), ImageOps.exif_transpose(image)
        by_index = mask.mode in ("P", "PA") and colours is None
        palette = np.reshape((by_index and mask.getpalette()) or [], (-1, 3)).tolist()
        if colours is None and _is_stencil(mask):
            mask = mask.getchannel("A")
        elif mask.mode in ("1", "LA"):
            mask = mask.convert("L")
        elif not by_index and Image.getmodebase(mask.mode) != "L":
            mask = mask.convert("RGB")
        pixels = np.atleast_3d(np.asarray(mask))[..., : 1 if by_index else 3]
    if is_lossy:
        raise UsageError(
            f"The mask {path} is a JPEG, which blurs its labels. Export it again as a PNG, or "
            "threshold it and save that as a PNG."
        )
    if pixels.dtype.kind == "f" and (pixels != np.round(pixels)).any():
        raise UsageError(f"The mask {path} has values that are not whole numbers.")
    if colours is not None:
        return Mask(_places_in(colours, pixels, path), {})
    if (pixels != pixels[..., :1]).any():
        raise UsageError(
            f"The mask {path} is colour-coded. Give the colour of each class in `colours`, and "
            "make sure that the file is lossless."
        )
    return Mask(pixels[..., 0].astype(np.int32), dict(enumerate(map(tuple, palette))))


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


def _is_stencil(mask: Image.Image) -> bool:
    """Whether a mask has one colour, and is drawn by its transparency."""
    if mask.mode not in ("RGBA", "LA"):
        return False
    pixels = np.asarray(mask)
    return bool(not pixels[..., -1].all() and (pixels[..., :-1] == pixels[0, 0, :-1]).all())


def _places_in(colours: Sequence[Colour], pixels: np.ndarray, path: Path) -> np.ndarray:
    def packed(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (*values.shape[:-1], 3)).astype(np.int64) @ [2**32, 2**16, 1]

    table, codes = np.array([packed(np.atleast_1d(x)) for x in colours]), packed(pixels)
    order = np.argsort(table)
    places = order[np.searchsorted(table, codes, sorter=order) % len(table)]
    if (strays := pixels[table[places] != codes]).size:
        colour = tuple(strays[0].tolist()) if strays.shape[1] > 1 else strays[0, 0]
        raise UsageError(f"The mask {path} has the colour {colour}, which is not in `colours`.")
    return places.astype(np.int32)
