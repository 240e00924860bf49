"""The one rule for splits: which names are splits, which is meant, and what is held out."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shiftjax.errors import UsageError, unknown

# The name of the only part of a set that has no splits, and the name that asks for all of it.
WHOLE, ALL = "", "all"
HELD_OUT_EVERY = 10

_VALIDATION = ("val", "validation", "valid")
# The words that may stand for each kind of split, best first.
_WORDS = {"train": ("train", "training"), "val": _VALIDATION, "test": ("test", "testing")}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words}
_WORD = re.compile(f"(?<![a-z])({'|'.join(_KINDS)})(?:set|data)?(?![a-z])")
# The same word where it stands alone, which is all that a literal reading takes for a split's.
LITERAL_WORD = re.compile(f"(?<![a-z])({'|'.join(_KINDS)})(?![a-z])", re.IGNORECASE)
_ALONE = r"(?i)(?<![a-z\d]){}(?![a-z]|(?<=\d)\d)"
_SLICE = re.compile(r"([^\[]+)(?:\[(-?\d+%?)?:(-?\d+%?)?\])?")

# The paths in each split.
Groups = dict[str, list[str]]
# Divides the indices of a split into those to train on and those to hold out.
HoldOut = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Choice(NamedTuple):
    """A split by the name that it was found by, and its examples as `indices` into `origin`."""

    split: str
    origin: str
    indices: np.ndarray


def name_of(split: str) -> str:
    """`train` for `train[:90%]`."""
    return split.partition("[")[0]


def word_in(name: str) -> str:
    """The word for a split that a name holds. A name with none, or with two kinds, gives ''.

    Example:
        >>> [word_in(x) for x in ("ks_nu0.5_test.npy", "KsValid", "train_test_split", "valley")]
        ['test', 'valid', '', '']
    """
    words = _WORD.findall(re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return words[0] if len({_KINDS[x] for x in words}) == 1 else ""


def kind_of(name: str) -> str:
    """`train`, `val` or `test` for a name with such a word, and otherwise ''."""
    return _KINDS.get(word_in(name), "")


def is_word(name: str) -> bool:
    """Whether a name is nothing but the word for a split."""
    return name.lower() in _KINDS


def are_apart(names: Iterable[str]) -> bool:
    """Whether names speak of training and of testing, so that their words must mean splits."""
    kinds = set(map(kind_of, names))
    return "train" in kinds and bool(kinds & {"val", "test"})


def look_like_splits(names: Iterable[str]) -> bool:
    """Whether names include `train` and one that is usual for what is held out."""
    words = {x.lower() for x in names}
    return bool(words & {*_WORDS["train"]} and words & {"test", "val", "dev", "eval", "holdout"})


def by_split(paths: Iterable[str], asked: Collection[str] = (), below: int = 0) -> Groups:
    """Groups paths by their first part, from the level `below`, that is `asked` or has a word.

    Example:
        >>> by_split(["dev_1.npy", "device_train.npy", "test/2.npy", "3.npy"], ["dev"])
        {'dev': ['dev_1.npy'], 'train': ['device_train.npy'], 'test': ['test/2.npy'], '': ['3.npy']}
    """
    parts = {x: re.sub(r"\.[^./]*$", "", x).split("/")[below:] for x in paths}
    # A name that no part has just so is looked for within them, as a word.
    sought = sorted({*asked}.difference([ALL], _KINDS, *parts.values()), reverse=True)

    def split_of(part: str) -> str:
        within = (x for x in sought if re.search(_ALONE.format(re.escape(x)), part))
        return part if part in asked else next(within, word_in(part))

    groups = collections.defaultdict(list)
    for path, own in parts.items():
        groups[next(filter(None, map(split_of, own)), WHOLE)].append(path)
    return dict(groups)


def implied(paths: Sequence[str], below: int = 0) -> Groups:
    """The splits within a set, if all its paths name one, or if a folder is one to test on."""
    folders = {y for x in {x.rpartition("/")[0] for x in paths} for y in x.split("/")[below:]}
    has_test = any(is_word(x) and kind_of(x) != "train" for x in folders)
    groups = by_split(paths, (), below) if has_test or all(map(word_in, paths)) else {}
    if WHOLE in groups:
        groups["other" if stand_in("train", groups) else "train"] = groups.pop(WHOLE)
    return groups if are_apart(groups) else {}


def stand_in(name: str, available: Collection[str]) -> str | None:
    """The available split that `name` means: itself, another word for it, or one with that word."""
    kind = _KINDS.get(name, "")
    kinds = [kind, "val"] if kind == "test" else [kind] * bool(kind)
    spellings = {x.lower(): x for x in sorted(available)} | {x: x for x in available}
    words = (name, *(word for x in kinds for word in _WORDS[x]))
    longer = ([y for y in available if kind_of(y) == x] for x in kinds)
    found = [spellings[x] for x in words if x in spellings] + [x[0] for x in longer if len(x) == 1]
    return next(iter(found), None)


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
    wanted: Sequence[str],
    available: Collection[str],
    order: Callable[[str], np.ndarray],
    hold_out: HoldOut,
    where: str,
    held_name: str = "val",
) -> tuple[list[Choice], list[str]]:
    """Picks the examples of some splits, and returns remarks on what is held out and left out.

    Args:
        wanted: Names or slices, training first.
        available: The data's own splits, or `WHOLE` alone.
        order: Gives the indices of an available split, in the order in which it is sliced.
        hold_out: Divides those of the training split, if the data has no split to test on.
        where: The data's place, for messages.
        held_name: What the part that is held out is called.
    """
    names, remarks = [name_of(x) for x in wanted], []
    parts: dict[str, tuple[str, np.ndarray | None]] = {x: (x, None) for x in available if x}
    train = WHOLE if WHOLE in available else stand_in("train", available)
    if train is not None and len(available) == 1:
        parts[ALL] = train, None
    # Someone who slices their own evaluation set out of `train` needs no other.
    is_wanted = not all(stand_in(x, parts) for x in names) or list(wanted) == ["train"]
    has_test = any(kind_of(x) in ("val", "test") for x in available)
    if train is not None and is_wanted and not has_test:
        kept, held = hold_out(order(train))
        parts |= {train or "train": (train, kept), held_name: (train, held)}
        remarks.append(
            f"There is no split to test on, so a tenth ({len(held)} of {len(kept) + len(held)}) "
            f"is held out as {held_name!r}."
        )
    choices = []
    for split, name in zip(wanted, names, strict=True):
        if not (found := stand_in(name, parts)):
            raise UsageError(
                f"{where}: {unknown('split', name, sorted(parts))} A split may also be a "
                "slice, such as train[:90%]. Check `splits`."
            )
        origin, own = parts[found]
        indices = order(origin) if own is None else own
        part = indices[slice_of(split, len(indices))]
        choices.append(Choice(found + split.removeprefix(name), origin, part))
    for (first, a), (second, b) in itertools.combinations(zip(wanted, choices, strict=True), 2):
        if a.origin == b.origin and np.isin(a.indices, b.indices).any():
            remarks += sharing(first, second, where)
    unused = sorted(set(available) - {x.origin for x in choices})
    if unused and len(wanted) > 1:  # one split alone is no run
        remarks.append(f"Left out the split(s) {' and '.join(map(repr, unused))}.")
    return choices, remarks


def sharing(first: str, second: str, where: str) -> list[str]:
    """Judges two splits with examples in common: only those asked for by one name may have any."""
    if name_of(first) != name_of(second):
        raise UsageError(
            f"The splits {first!r} and {second!r} of {where} would share examples. Choose "
            "`splits` that are apart, or give both one name."
        )
    return [] if first == second else [f"The splits {first!r} and {second!r} overlap."]


def choose_labelled(
    wanted: Sequence[str], labels: Mapping[str, np.ndarray], where: str
) -> tuple[list[Choice], list[str]]:
    """As `choose`, given each split's labels. Every part holds the classes in proportion."""
    shuffled = functools.cache(lambda split: _shuffled_classes(labels[split]))

    def hold_out(_: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class gives at least one example, unless that is its only one."""
        classes = shuffled(stand_in("train", labels))
        counts = [min(max(1, round(len(x) / HELD_OUT_EVERY)), len(x) - 1) for x in classes]
        if not any(counts):
            raise UsageError(f"{where} needs two images of a class: one to train on, one to test.")
        held, kept = zip(*map(np.split, classes, np.c_[counts]), strict=True)
        return _spread(kept), _spread(held)

    return choose(wanted, labels, lambda x: _spread(shuffled(x)), hold_out, where)


def _shuffled_classes(labels: np.ndarray) -> list[np.ndarray]:
    """The indices of each class. Unlike a Generator, RandomState never changes its numbers."""
    by_class = np.argsort(labels, kind="stable")
    classes = np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1)
    return [np.random.RandomState(0).permutation(indices) for indices in classes]


def _spread(classes: Sequence[np.ndarray]) -> np.ndarray:
    """Interleaves the classes, so that any slice holds each in proportion."""
    places = np.concatenate([(np.arange(len(x)) + 0.5) / max(len(x), 1) for x in classes])
    return np.concatenate(classes)[np.argsort(places, kind="stable")]
