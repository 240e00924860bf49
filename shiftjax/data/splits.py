"""The names of splits, slices of them, and holding examples out where there is no split."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shiftjax.errors import UsageError, unknown

TRAINING = ("train", "training")
VALIDATION = ("val", "validation", "valid")
# The names that may stand for a split, best first.
STAND_INS = {
    **dict.fromkeys(TRAINING, TRAINING),
    **dict.fromkeys(VALIDATION, VALIDATION),
    "test": ("test", "testing", *VALIDATION),
}
LIKE_A_SPLIT = re.compile(r"(train|test|val)(ing|id|idation)?([^a-z].*)?", re.IGNORECASE)
HELD_OUT_EVERY = 10

_SLICE = re.compile(r"([^\[]+)(?:\[(-?\d+%?)?:(-?\d+%?)?\])?")


class Choice(NamedTuple):
    """A split by the name that it was found by, and its examples as `indices` into `origin`."""

    split: str
    origin: str
    indices: np.ndarray


def name_of(split: str) -> str:
    """`train` for `train[:90%]`."""
    return split.partition("[")[0]


def stand_in(name: str, available: Collection[str]) -> str | None:
    """The available split that `name` means, in any case of letters."""
    spellings = {x.lower(): x for x in sorted(available)} | {x: x for x in available}
    return next((spellings[x] for x in (name, *STAND_INS.get(name, ())) if x in spellings), None)


def slice_of(split: str, count: int) -> slice:
    """Reads a split as TFDS writes them: `train`, `train[:90%]` or `train[-40:]`."""
    if not (match := _SLICE.fullmatch(split)):
        raise UsageError(f"{split!r} is no slice of a split, as in 'train[:90%]'.")

    def index(end: str) -> int:
        return round(int(end[:-1]) * count / 100) if end.endswith("%") else int(end)

    part = slice(*(index(end) if end else None for end in match.groups()[1:]))
    if not range(count)[part]:
        raise UsageError(f"The split {split!r} is empty.")
    return part


def choose(
    splits: Sequence[str], labels: Mapping[str, np.ndarray], where: str
) -> tuple[list[Choice], list[str]]:
    """Picks the examples of `splits`, given the labels of those that exist, and adds remarks."""
    pools = {name: (name, _spread(_shuffled_classes(x))) for name, x in labels.items()}
    remarks, train = [], stand_in("train", labels)
    # Someone who slices their own evaluation set out of `train` needs no other.
    is_wanted = len(splits) == 1 or not all(stand_in(name_of(x), labels) for x in splits)
    if train and is_wanted and not stand_in("test", labels) and len(labels) == 1:
        kept, held = _hold_out(labels[train], where)
        pools |= {train: (train, kept), "val": (train, held)}
        remarks.append(
            f"There is no validation split, so a tenth of each class ({len(held)} images in all) "
            "is held out as 'val', by a fixed seed."
        )
    choices = []
    for split in splits:
        if not (name := stand_in(name_of(split), pools)):
            mistake = unknown("split", name_of(split), sorted(pools))
            raise UsageError(f"{where}: {mistake} Check `splits`.")
        origin, indices = pools[name]
        found = name + split.removeprefix(name_of(split))
        choices.append(Choice(found, origin, indices[slice_of(split, len(indices))]))
    for (first, a), (second, b) in itertools.combinations(zip(splits, choices, strict=True), 2):
        if a.origin == b.origin and np.isin(a.indices, b.indices).any():
            remarks += sharing(first, second, a.split, where)
    return choices, remarks


def sharing(first: str, second: str, found: str, where: str) -> list[str]:
    """Judges two splits with examples in common: only those asked for by one name may have any."""
    if name_of(first) != name_of(second):
        raise UsageError(
            f"The splits {first!r} and {second!r} would share the images of {name_of(found)!r} in "
            f"{where}. Choose splits that are apart, or give both that name."
        )
    return [] if first == second else [f"The splits {first!r} and {second!r} overlap."]


def _shuffled_classes(labels: np.ndarray) -> list[np.ndarray]:
    """The indices of each class. Unlike a Generator, RandomState never changes its numbers."""
    by_class = np.argsort(labels, kind="stable")
    classes = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
    return [np.random.RandomState(0).permutation(indices) for indices in classes]


def _spread(classes: Sequence[np.ndarray]) -> np.ndarray:
    """Interleaves the classes, so that any slice holds each in proportion."""
    places = np.concatenate([(np.arange(len(x)) + 0.5) / max(len(x), 1) for x in classes])
    return np.concatenate(classes)[np.argsort(places, kind="stable")]


def _hold_out(labels: np.ndarray, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Each class gives at least one example, unless that is its only one."""
    kept, held = [], []
    for indices in _shuffled_classes(labels):
        count = min(max(1, round(len(indices) / HELD_OUT_EVERY)), len(indices) - 1)
        held.append(indices[:count])
        kept.append(indices[count:])
    if not any(map(len, held)):
        raise UsageError(f"{where} needs two images of a class: one to train on, one to hold out.")
    return _spread(kept), _spread(held)
