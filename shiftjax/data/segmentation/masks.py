"""Reading mask files, and working out what their values mean."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shiftjax.errors import UsageError
from shiftjax.images import opened
from shiftjax.weights.description import numbered_classes

IGNORED = -1

Colour = int | Sequence[int]

_WHITES = (255, 65535)
# Beyond this, an inferred class count comes from a stray value and not from classes.
_MOST_CLASSES = 4096


@dataclasses.dataclass(frozen=True)
class Labelling:
    """What is known beforehand about the values in a set of masks.

    Attributes:
        class_names: The name of each class. None numbers them.
        num_classes: None takes the count from the names, the colours or the largest label.
        ignore_label: The label of pixels that belong to no class.
        colours: The RGB colour or the grey level of each label, if the masks hold those.
        first_label: The label of class 0.
    """

    class_names: Sequence[str] | None = None
    num_classes: int | None = None
    ignore_label: int | None = 255
    colours: Sequence[Colour] | None = None
    first_label: int = 0


class Reading(NamedTuple):
    """What the values turned out to mean. `to_classes` gives a class or `IGNORED` for each."""

    class_names: tuple[str, ...]
    to_classes: Callable[[np.ndarray], np.ndarray]
    summary: str


def read_mask(path: Path, colours: Sequence[Colour] | None) -> np.ndarray:
    """Returns the label of each pixel as the file has it, or its colour's place in `colours`."""
    with opened(path) as image:
        is_lossy, mask = image.format in ("JPEG", "MPO"), ImageOps.exif_transpose(image)
        by_index = mask.mode in ("P", "PA") and colours is None
        if mask.mode == "1" or mask.mode == "LA":
            mask = mask.convert("L")
        elif not by_index and Image.getmodebase(mask.mode) != "L":
            mask = mask.convert("RGB")
        pixels = np.atleast_3d(np.asarray(mask))[..., : 1 if by_index else 3]
    if is_lossy:
        raise UsageError(f"The mask {path} is a JPEG, which blurs its labels. Save it as a PNG.")
    if pixels.dtype.kind == "f" and (pixels != np.round(pixels)).any():
        raise UsageError(f"The mask {path} has values that are not whole numbers.")
    if colours is not None:
        return _places_in(colours, pixels, path)
    if (pixels != pixels[..., :1]).any():
        raise UsageError(
            f"The mask {path} is colour-coded. Give the colour of each class in data.colours."
        )
    return pixels[..., 0].astype(np.int32)


def count_labels(mask: np.ndarray) -> dict[int, int]:
    """Returns how many pixels have each label."""
    labels, counts = np.unique(mask, return_counts=True)
    return dict(zip(labels.tolist(), counts.tolist(), strict=True))


def interpret(labelling: Labelling, census: Mapping[Path, Mapping[int, int]]) -> Reading:
    """Decides once for a whole set, given `count_labels` of each file: one mask can mislead."""
    totals: collections.Counter[int] = collections.Counter()
    for counts in census.values():
        totals.update(counts)
    count, ignore, first = _stated_count(labelling), labelling.ignore_label, labelling.first_label
    largest = max(totals)

    if largest in _WHITES and set(totals) <= {0, largest} and count in (None, 2):
        names = tuple(labelling.class_names or ("background", "foreground"))
        summary = f"2 classes, stored as 0 and {largest}"
        return Reading(names, lambda mask: (mask > 0).astype(np.int32), summary)

    example, labels = next(iter(census)), set(totals) - {ignore}
    if not labels:
        raise UsageError(
            f"Every pixel of {example} and the other masks has the ignored label {ignore}. "
            "Change data.ignore_label."
        )
    for path, counts in census.items():
        for label in counts.keys() - {ignore}:
            if not 0 <= label - first < (count or _MOST_CLASSES):
                raise UsageError(
                    f"The mask {path} has the label {label}, but the {count or 'possible'} classes "
                    f"are {first} to {first + (count or _MOST_CLASSES) - 1}. If it marks "
                    f"unlabelled pixels, set data.ignore_label={label}."
                )
    if (count := count or max(x for x in labels if x is not None) - first + 1) < 2:
        raise UsageError(f"{example} and the other masks hold only the label {first}.")

    summary = f"{count} classes, of which {len(labels)} occur"
    if ignore is not None and ignore in totals:
        summary += f"; label {ignore} is ignored ({totals[ignore] / totals.total():.1%} of pixels)"
    names = tuple(labelling.class_names or numbered_classes(count))
    return Reading(names, lambda mask: np.where(mask == ignore, IGNORED, mask - first), summary)


def _stated_count(labelling: Labelling) -> int | None:
    counts = {"model.num_classes": labelling.num_classes}
    if labelling.class_names is not None:
        counts["the class names"] = len(labelling.class_names)
    if (colours := labelling.colours) is not None:
        # An ignored colour at the end of the table needs no class.
        counts["data.colours"] = len(colours) - (labelling.ignore_label == len(colours) - 1)
    stated = {key: count for key, count in counts.items() if count is not None}
    if len(set(stated.values())) > 1:
        found = ", ".join(f"{count} by {key}" for key, count in stated.items())
        raise UsageError(f"The class counts differ: {found}.")
    return next(iter(stated.values()), None)


def _places_in(colours: Sequence[Colour], pixels: np.ndarray, path: Path) -> np.ndarray:
    def packed(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, (*values.shape[:-1], 3)).astype(np.int64) @ [2**32, 2**16, 1]

    table, codes = np.array([packed(np.atleast_1d(x)) for x in colours]), packed(pixels)
    order = np.argsort(table)
    places = order[np.searchsorted(table, codes, sorter=order) % len(table)]
    if (strays := pixels[table[places] != codes]).size:
        colour = tuple(strays[0].tolist()) if strays.shape[1] > 1 else strays[0, 0]
        raise UsageError(f"The mask {path} has the colour {colour}, which is not in data.colours.")
    return places.astype(np.int32)
