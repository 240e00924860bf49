"""Working out what the values in a set of masks mean."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shiftjax.errors import UsageError
from shiftjax.preprocessing import Labels
from shiftjax.preprocessing.labels import Colour
from shiftjax.tasks.segmentation.data.benchmarks import CITYSCAPES_IDS, Benchmark
from shiftjax.weights.description import Metadata, numbered_classes

IGNORED = -1

# How many pixels of each mask have each label.
Census = Mapping[Path, Mapping[int, int]]

# Beyond this, an inferred class count comes from a stray value and not from classes.
_MOST_CLASSES = 4096
# A largest label above the first is a grey level if few labels occur, and above the second always.
_GREY_IF_SPARSE, _GREY = 64, 250
_WHITES = (255, 65535)


@dataclasses.dataclass(frozen=True)
class Labelling:
    """What is known beforehand about a set of masks. The manual explains each setting's key.

    Attributes:
        num_classes: None takes the count from the names, the colours or the largest label.
        given: Settings that were asked for, although they may equal their defaults.
        is_stored: Whether this is the data of a run that has no record of its labels. It is then
            divided and read as that run did.
    """

    class_names: Sequence[str] | None = None
    ignore_label: int | None = 255
    colours: Sequence[Colour] | None = None
    first_label: int = 0
    images: str | None = None
    masks: str | None = None
    mask_orientation: str | None = None
    nodata_is_label: bool | None = None
    index_is_label: bool = False
    encoding: str | None = None
    _: dataclasses.KW_ONLY  # the rest are no keys of the data
    num_classes: int | None = None
    given: Collection[str] = ()
    is_stored: bool = False

    def has(self, *keys: str) -> list[str]:
        """Those of some settings that were given."""
        return [x for x in keys if x in self.given or getattr(self, x) != getattr(Labelling, x)]

    @property
    def count(self) -> int | None:
        """The number of classes, if any setting states it."""
        counts = {"`num_classes`": self.num_classes}
        if self.class_names is not None:
            counts["the class names"] = len(self.class_names)
        if (colours := self.colours) is not None:
            # An ignored colour at the end of the table needs no class.
            counts["`colours`"] = len(colours) - (self.ignore_label == len(colours) - 1)
        stated = {key: count for key, count in counts.items() if count is not None}
        if len(set(stated.values())) > 1:
            found = ", ".join(f"{count} by {key}" for key, count in stated.items())
            raise UsageError(f"The class counts differ: {found}.")
        return next(iter(stated.values()), None)


# The settings that are keys of a run, and those of them that say what a label means.
SETTINGS = tuple(x.name for x in dataclasses.fields(Labelling) if not x.kw_only)
MEANINGS = ("ignore_label", "colours", "first_label")


class Reading(NamedTuple):
    """What the values turned out to mean."""

    class_names: Sequence[str]
    labels: Labels
    summary: str


def to_classes(labels: Labels, mask: np.ndarray) -> np.ndarray:
    """Gives each label its class, or `IGNORED`."""
    classes = {x: i for i, x in enumerate(labels.values) if x not in labels.ignored}
    table = np.full(max(labels.values) + 2, IGNORED, np.int32)
    table[list(classes)] = list(classes.values())
    return table[np.clip(mask, -1, len(table) - 1)]


def labels_in(census: Census) -> set[int]:
    return {label for counts in census.values() for label in counts}


def white_of(found: Collection[int]) -> int | None:
    """The label of white, if masks hold that, black and nothing else."""
    return next((white for white in _WHITES if set(found) == {0, white}), None)


def interpret(labelling: Labelling, census: Census, benchmark: Benchmark | None) -> Reading:
    """Decides once for a whole set: one mask can mislead."""
    count, ignore, first = labelling.count, labelling.ignore_label, labelling.first_label
    found, example = labels_in(census), next(iter(census))
    if count is not None and count < 2:
        raise UsageError("A segmenter needs at least 2 classes. The background is one of them.")
    if known := _as_benchmark(labelling, census, benchmark):
        return known
    if (white := white_of(found)) and count in (None, 2):
        is_used = first or (labelling.has("ignore_label") and ignore in found)
        if labelling.is_stored or not is_used:
            names = labelling.class_names or ("background", "foreground")
            return Reading(names, Labels((0, white)), f"2 classes, stored as 0 and {white}")

    if not (labels := {x for x in found if x != ignore}):
        raise UsageError(
            f"Every pixel of {example} and the other masks has the ignored label {ignore}. "
            "Change `ignore_label`."
        )
    _check_range(census, count or _MOST_CLASSES, labelling)
    count = count or max(labels) - first + 1
    if labelling.count is None and (count < 2 or white):
        advice = " Check `ignore_label`." * (ignore in found)
        raise UsageError(f"{example} and the others hold only the label {max(labels)}.{advice}")
    # Of two classes, some masks may store the second as 1, and others as white.
    is_mixed = count == 2 and not any({first + 1, ignore} <= x.keys() for x in census.values())
    is_settled = labelling.has("ignore_label") or labelling.is_stored
    if ignore in _WHITES and (labelling.count is None or (is_mixed and not is_settled)):
        _check_white_is_no_class(census, labels, ignore)
    is_kept = ignore in found or labelling.has("ignore_label")
    ignored = (ignore,) if ignore is not None and is_kept else ()
    summary = _summary(meant := Labels(tuple(range(first, first + count)), ignored), census)
    if min(labels) == first + 1 and len(labels) == count - 1 and labelling.count is None:
        summary += f". No pixel has the label {first}; first_label={first + 1} would leave it out"
    return Reading(labelling.class_names or numbered_classes(count), meant, summary)


def as_trained(
    labelling: Labelling, census: Census, benchmark: Benchmark | None, model: Metadata
) -> Reading:
    """Reads labels as a model did, but for the settings given. Converts them, or raises.

    Unless the class count is stated, the masks must also look like a whole set of its classes.
    """
    assert model.labels is not None
    values, ignored, found = model.labels.values, model.labels.ignored, labels_in(census)
    count, first, white = len(values), labelling.first_label, white_of(found)
    if is_restated := labelling.has("first_label", "colours"):
        values = tuple(range(first, first + count))
    if values != model.labels.values or labelling.has("ignore_label"):
        ignored = tuple(x for x in ignored if x not in values)
    if labelling.has("ignore_label") and labelling.ignore_label is not None:
        ignored += (labelling.ignore_label,)
    elif not is_restated and count == 2 and values[0] == 0 and white not in ignored:
        # There are two ways to store one class and its background.
        is_other_way = white or (found == {0, 1} and values[1] in _WHITES)
        values = (0, max(found)) if is_other_way else values

    strays, largest = found - {*values, *ignored, 255}, max(found - ({255} - {*values}), default=0)
    # White may be a class or no label, and Cityscapes' low labels may be its classes, counted.
    is_doubtful = (white and white not in values and not labelling.has("ignore_label")) or (
        values == CITYSCAPES_IDS.labels.values and largest < count
    )
    # Black and white alone may be two of the model's colours by chance.
    is_whole = (largest >= values[-1] or model.labels.by_colour) and (count == 2 or len(found) > 2)
    is_like = labelling.count == count or (labelling.count is None and is_whole)
    fits = is_like and not (strays or is_doubtful)
    known = _as_benchmark(labelling, census, benchmark)
    is_same = known and known.labels.values == values and {*ignored} <= {*known.labels.ignored}
    if known and benchmark and (benchmark.is_certain or is_same or not fits):
        return known
    if not fits:
        path = next(x for x, counts in census.items() if not strays or min(strays) in counts)
        raise UsageError(
            f"The masks, such as {path}, hold the labels {_runs(found)}, but the model's classes "
            f"were stored as {_runs(values)}, with {_runs(ignored) or 'none'} ignored. Say what "
            "these mean by `first_label`, `ignore_label` or `colours`."
        )
    summary = f"the model's {_summary(meant := Labels(values, ignored), census)}"
    return Reading(labelling.class_names or model.class_names, meant, summary)


def _as_benchmark(labelling: Labelling, census: Census, known: Benchmark | None) -> Reading | None:
    """Reads a benchmark's labels as it means them, unless the settings or the masks differ."""
    if known is None or labelling.colours or labelling.count not in (None, len(known.names)):
        return None
    found, values, ignored = labels_in(census), known.labels.values, known.labels.ignored
    if (labelling.has("first_label") and labelling.first_label != values[0]) or (
        labelling.has("ignore_label") and labelling.ignore_label not in ignored
    ):
        return None
    if (strays := found - {*values, *ignored}) and known.is_certain:
        path = next(x for x, counts in census.items() if min(strays) in counts)
        raise UsageError(f"The mask {path} has the label {min(strays)}, which {known.title} lacks.")
    if strays or not (
        known.is_certain or labelling.count or 2 * len(found & {*values}) > len(values)
    ):
        return None
    summary = f"the {len(values)} classes of {known.title}"
    return Reading(labelling.class_names or known.names, known.labels, summary)


def _summary(labels: Labels, census: Census) -> str:
    totals: collections.Counter[int] = collections.Counter()
    for counts in census.values():
        totals.update(counts)
    occurring = totals.keys() & set(labels.values) - set(labels.ignored)
    summary = f"{len(labels.values)} classes, of which {len(occurring)} occur"
    if others := totals.keys() - occurring:
        share = sum(totals[x] for x in others) / totals.total()
        summary += f"; label {_runs(others)} is ignored ({share:.1%} of pixels)"
    return summary


def _runs(labels: Collection[int]) -> str:
    """As in `0 to 3, 255`."""
    starts, ends = (sorted({x for x in labels if x + step not in labels}) for step in (-1, 1))
    return ", ".join(str(a) + f" to {b}" * (a < b) for a, b in zip(starts, ends, strict=True))


def _check_range(census: Census, count: int, labelling: Labelling) -> None:
    ignore, first = labelling.ignore_label, labelling.first_label
    found = {label for label in labels_in(census) if label != ignore}
    for path, counts in census.items():
        for label in counts:
            if label == ignore or 0 <= label - first < count:
                continue
            advice = f"If it marks unlabelled pixels, set `ignore_label`={label}."
            if 0 <= label < first:
                advice = f"If that is a class, set `first_label`={label}. {advice}"
            elif label - first == count and first in found:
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
            f"pixels, set `num_classes`, and `ignore_label`={white}."
        )
