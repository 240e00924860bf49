"""Working out what the values in a set of masks mean."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shiftjax.data.segmentation.benchmarks import Classes
from shiftjax.data.segmentation.masks import Colour
from shiftjax.errors import UsageError

IGNORED = -1

Census = Mapping[Path, Mapping[int, int]]

_WHITES = (255, 65535)
# Beyond this, an inferred class count comes from a stray value and not from classes.
_MOST_CLASSES = 4096
# A largest label above the first is a grey level if few labels occur, and above the second always.
_GREY_IF_SPARSE, _GREY = 64, 250


@dataclasses.dataclass(frozen=True)
class Labelling:
    """What is known beforehand about the values in a set of masks.

    Attributes:
        class_names: The name of each class. None numbers them.
        num_classes: None takes the count from the names, the colours or the largest label.
        ignore_label: The label of pixels that belong to no class.
        colours: The RGB colour or the grey level of each label, if the masks hold those.
        first_label: The label of class 0.
        images: A pattern for the images' paths, as `layouts.Layout` explains it.
        masks: A pattern for the masks' paths.
        mask_orientation: Whether masks were drawn on `"upright"` photos or on their `"stored"`
            pixels, where an EXIF tag turns those.
        nodata_is_label: Whether a GeoTIFF's nodata value is a label like any other. None ignores
            it, unless it is the zero behind a single class.
    """

    class_names: Sequence[str] | None = None
    num_classes: int | None = None
    ignore_label: int | None = 255
    colours: Sequence[Colour] | None = None
    first_label: int = 0
    images: str | None = None
    masks: str | None = None
    mask_orientation: str | None = None
    nodata_is_label: bool | None = None


# What a run records of a labelling. The count of classes is its model's.
SETTINGS = tuple(x.name for x in dataclasses.fields(Labelling) if x.name != "num_classes")


class Reading(NamedTuple):
    """What the values turned out to mean. `to_classes` gives a class or `IGNORED` for each."""

    class_names: tuple[str, ...]
    to_classes: Callable[[np.ndarray], np.ndarray]
    summary: str


def count_labels(mask: np.ndarray) -> dict[int, int]:
    """Returns how many pixels have each label."""
    labels, counts = np.unique(mask, return_counts=True)
    return dict(zip(labels.tolist(), counts.tolist(), strict=True))


def interpret(labelling: Labelling, census: Census) -> Reading:
    """Decides once for a whole set, given `count_labels` of each file: one mask can mislead."""
    totals: collections.Counter[int] = collections.Counter()
    for counts in census.values():
        totals.update(counts)
    count, ignore, first = _stated_count(labelling), labelling.ignore_label, labelling.first_label
    largest = max(totals)

    if count is not None and count < 2:
        raise UsageError("A segmenter needs at least 2 classes. The background is one of them.")
    if largest in _WHITES and set(totals) == {0, largest} and count in (None, 2):
        names = tuple(labelling.class_names or ("background", "foreground"))
        summary = f"2 classes, stored as 0 and {largest}"
        return Reading(names, lambda mask: (mask > 0).astype(np.int32), summary)

    example, labels = next(iter(census)), {x for x in totals if x != ignore}
    if not labels:
        raise UsageError(
            f"Every pixel of {example} and the other masks has the ignored label {ignore}. "
            "Change `ignore_label`."
        )
    _check_range(census, count or _MOST_CLASSES, labelling)
    if count is None:
        if (count := max(labels) - first + 1) < 2:
            raise UsageError(f"{example} and the other masks hold only the label {first}.")
        if ignore in _WHITES:
            _check_white_is_no_class(census, labels, ignore)

    summary = f"{count} classes, of which {len(labels)} occur"
    if ignore is not None and ignore in totals:
        summary += f"; label {ignore} is ignored ({totals[ignore] / totals.total():.1%} of pixels)"
    if min(labels) == first + 1 and len(labels) == count - 1 and _stated_count(labelling) is None:
        summary += f". No pixel has the label {first}; first_label={first + 1} would leave it out"
    names = tuple(labelling.class_names or map(str, range(count)))
    return Reading(names, lambda mask: np.where(mask == ignore, IGNORED, mask - first), summary)


def as_benchmark(labelling: Labelling, census: Census, classes: Classes) -> Reading | None:
    """Reads a benchmark's labels as it means them, unless the labelling says otherwise."""
    found = {label for counts in census.values() for label in counts}
    is_plain = (labelling.colours, labelling.first_label, labelling.ignore_label) == (None, 0, 255)
    if not (
        is_plain
        and classes.fit(found, _stated_count(labelling), str(next(iter(census)).absolute()))
    ):
        return None
    table = np.full(256, IGNORED, np.int32)
    table[list(classes.labels)] = range(len(classes.labels))
    summary = f"the {len(classes.names)} classes of {classes.title}"
    return Reading(tuple(labelling.class_names or classes.names), lambda x: table[x], summary)


def _stated_count(labelling: Labelling) -> int | None:
    counts = {"`num_classes`": labelling.num_classes}
    if labelling.class_names is not None:
        counts["the class names"] = len(labelling.class_names)
    if (colours := labelling.colours) is not None:
        # An ignored colour at the end of the table needs no class.
        counts["`colours`"] = len(colours) - (labelling.ignore_label == len(colours) - 1)
    stated = {key: count for key, count in counts.items() if count is not None}
    if len(set(stated.values())) > 1:
        found = ", ".join(f"{count} by {key}" for key, count in stated.items())
        raise UsageError(f"The class counts differ: {found}.")
    return next(iter(stated.values()), None)


def _check_range(census: Census, count: int, labelling: Labelling) -> None:
    ignore, first = labelling.ignore_label, labelling.first_label
    found = {label for counts in census.values() for label in counts} - {ignore}
    for path, counts in census.items():
        for label in counts:
            if label == ignore or 0 <= label - first < count:
                continue
            advice = f"If it marks unlabelled pixels, set `ignore_label`={label}."
            if 0 <= label < first:
                raise UsageError(
                    f"The mask {path} has the label {label}. If that is a class, set "
                    f"`first_label`={label}. {advice}"
                )
            if label - first == count and first in found:
                advice += (
                    f" If {first} does, set `ignore_label`={first} and `first_label`={first + 1}."
                )
            elif first < min(found) <= label <= max(found) < min(found) + count:
                advice = f"If the classes start at {min(found)}, set `first_label`={min(found)}."
                if ignore == first:
                    advice += f" Or count the ignored {ignore} as a class too."
            raise UsageError(
                f"The mask {path} has the label {label}, but the {count} classes "
                f"are {first} to {first + count - 1}. {advice}"
            )


def _check_white_is_no_class(census: Census, labels: set[int], white: int) -> None:
    """Raises if masks look like drawings in black, white and grey, whose white would be lost."""
    with_white = [path for path, counts in census.items() if white in counts]
    binary = [path for path in with_white if census[path].keys() == {0, white}]
    largest = max(labels)
    is_grey = largest >= (_GREY_IF_SPARSE if 2 * len(labels) < largest else _GREY)
    if with_white and (is_grey or 2 * len(binary) > len(with_white)):
        stray = next(path for path, counts in census.items() if largest in counts)
        raise UsageError(
            f"The mask {stray} has the label {largest}, so {white} would be ignored, but it looks "
            f"like a class, as in {(binary or with_white)[0]}. Threshold the masks to 0 and "
            f"{white}, or list their grey levels in `colours`. If {white} does mark unlabelled "
            "pixels, set `num_classes`."
        )
