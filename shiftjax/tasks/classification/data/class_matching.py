"""Finding a data set's classes among a model's, which may be more, or in another order."""

import collections
import difflib
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shiftjax.data.listing import natural
from shiftjax.data.source import composed
from shiftjax.data.training_files import some
from shiftjax.errors import UsageError

_IMAGENET_CLASSES = 1000


def match(
    classes: Sequence[str], logits: Sequence[str] | None, count: int
) -> tuple[list[int] | None, str]:
    """Returns the logit of each class, or None if they are unrelated, and a remark on any guess.

    Args:
        classes: The names of the data's classes. Unlabelled data has none.
        logits: The names of the model's, if they are known.
        count: The number of logits.

    Example:
        >>> match(["Tiger_Shark", "tench"], ["tench, Tinca tinca", "goldfish", "tiger shark"], 3)
        ([2, 0], '')
    """
    if not classes:
        return None, "The images are not in class folders, so no accuracy is measured."
    names = [str(name) for name in logits or ()]
    if None not in (by_name := _by_name(classes, names)).values():
        return list(by_name.values()), ""  # type: ignore[arg-type]
    if names == list(map(str, range(count))) and len(classes) == count:
        # timm saves no names, and this is the order in which its loader numbers the folders.
        return _in_order(classes, sorted(classes, key=lambda name: natural(name.lower())))
    if count == _IMAGENET_CLASSES and set(classes) <= (ids := _wordnet_ids()).keys():
        return [ids[x] for x in classes], "The classes are taken as ImageNet's, by WordNet id."
    # Numbers that a model was trained on are names like any other.
    is_unnamed = all(name in (str(i), f"LABEL_{i}") for i, name in enumerate(names))
    is_numbered = all(name.isdecimal() for name in classes)
    has_numbers = not is_unnamed and any(name.isdecimal() for name in names)
    if is_numbered and not has_numbers and max(map(int, classes)) < count:
        return list(map(int, classes)), "Each class's name is taken as the number of its logit."
    if is_unnamed and not is_numbered and len(classes) == count:
        return _in_order(classes, classes)

    strangers = [name for name, index in by_name.items() if index is None]
    if 2 * len(strangers) > len(classes):
        return None, (
            f"The model has no class {strangers[0]!r}, nor most of the data's others, so no "
            "accuracy is measured."
        )
    near = difflib.get_close_matches(strangers[0], names, n=1)
    raise UsageError(
        f"The data's class {strangers[0]!r} does not name exactly one of the model's."
        + (f" Did you mean {near[0]!r}?" if near else "")
        + " Rename it, or measure without labels."
    )


def _in_order(classes: Sequence[str], ranked: Sequence[str]) -> tuple[list[int], str]:
    places = {name: index for index, name in enumerate(ranked)}
    remark = f"The logits have no names, so they are taken as {some(ranked)}."
    return [places[name] for name in classes], remark


def _by_name(classes: Sequence[str], logits: Sequence[str]) -> dict[str, int | None]:
    """Prefers the very name, then any spelling of it, then one of a name's synonyms."""
    exact, whole, parts = (collections.defaultdict[str, set[int]](set) for _ in range(3))
    for index, name in enumerate(logits):
        exact[composed(name)].add(index)
        whole[_plain(name)].add(index)
        for synonym in name.split(","):
            parts[_plain(synonym)].add(index)
    found = {x: exact[composed(x)] or whole[_plain(x)] or parts[_plain(x)] for x in classes}
    return {name: min(indices) if len(indices) == 1 else None for name, indices in found.items()}


def _plain(name: str) -> str:
    """Folders cannot hold a slash, and often have underscores for spaces. Tables write 1.0."""
    name = re.sub(r"^(\d+)[.,]0+$", r"\1", composed(name))
    return re.sub(r"[\s_/-]+", " ", name).strip().casefold()


def _wordnet_ids() -> dict[str, int]:
    """Reads the list that TFDS ships, without the wait for importing it."""
    spec: Any = importlib.util.find_spec("tensorflow_datasets")
    ids = (Path(spec.origin).parent / "datasets/imagenet2012/labels.txt").read_text().split()
    return {name: index for index, name in enumerate(ids)}
