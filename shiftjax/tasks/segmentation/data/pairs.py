"""Pairing each image of a folder with its mask, and choosing the pairs of each split."""

import collections
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.source import composed
from shiftjax.data.splits import ALL, HELD_OUT_EVERY, WHOLE
from shiftjax.errors import UsageError
from shiftjax.tasks.images import layouts
from shiftjax.tasks.images.layouts import MASK_ENDINGS, Layout
from shiftjax.tasks.segmentation.data import benchmarks, masks
from shiftjax.tasks.segmentation.data.labels import Labelling

Pairs = list[tuple[Path, Path]]
# The paths of an image and of its mask within the folder.
_Pair = tuple[str, str]


class Found(NamedTuple):
    """The `chosen` splits by the names that they were found by, and `every` pair of the folder."""

    chosen: list[tuple[str, Pairs]]
    every: Pairs
    benchmark: benchmarks.Benchmark | None
    remarks: list[str]


def find(root: Path, wanted: Sequence[str], labelling: Labelling) -> Found | None:
    """Pairs by the labelling's patterns or by a known layout. None is a folder without masks.

    If no split is `wanted`, it is the one to test on, or all of a folder that has no splits.
    """

    def is_named(path: str) -> bool:
        """Predicted masks are labels in a folder that `masks` names, or among training masks."""
        if labelling.masks:
            is_apart = Path(labelling.masks).parent != Path(labelling.images or "").parent
            return is_apart and any(_matches(labelling.masks, [path], root))
        folders = path.lower().split("/")[:-1]
        return "train" in map(splits.kind_of, folders) and bool({*folders} & {*layouts.FOLDERS[1]})

    def are_splits(names: Collection[str]) -> bool:
        is_plain = any(splits.is_word(x) or x in map(splits.name_of, wanted) for x in names)
        return is_plain or (splits.are_apart(names) and not labelling.is_stored)

    tree = listing.list_tree(str(root), is_named)
    if labelling.images or labelling.masks:
        known = [_checked(labelling.images or "", labelling.masks or "")]
    elif not (known := layouts.recognise(tree, are_splits)):
        return None
    files = listing.image_paths(tree)
    named, lacking = _paired(known, files, root, labelling.is_stored)
    available = {split: list(pairs) for split, pairs in named.items()}
    if lists := {x: root / path for x, path in known[0].lists.items() if (root / path).is_file()}:
        listed = {x: _listed(y, named[WHOLE], labelling.encoding, x) for x, y in lists.items()}
        available = {split: pairs for split, pairs in listed.items() if pairs}
    elif WHOLE in available and not labelling.is_stored:
        mask_of = dict(available[WHOLE])
        top = posixpath.commonpath([posixpath.dirname(x) for x in mask_of])
        implied = splits.implied(list(mask_of), len(Path(top).parts)).items()
        available = {split: [(x, mask_of[x]) for x in xs] for split, xs in implied} or available

    remarks, used = [], {x for pairs in available.values() for pair in pairs for x in pair}
    if others := set(files) - used:
        example = root / min(others & {x for x, _ in lacking.values()} or others)
        remarks += [f"Left out {len(others)} file(s) that are in no pair, such as {example}."]
    benchmark = benchmarks.named_by([mask for pairs in available.values() for _, mask in pairs])
    ignored = benchmark.labels.ignored if benchmark else ()
    is_cityscapes = "gtFine/" in known[0].masks and not labelling.masks
    # Without its test split, a stored run would have to give up a tenth of its training images.
    may_drop = not labelling.is_stored or splits.stand_in("val", available)
    for name in [x for x in available if splits.kind_of(x) == "test" and len(available) > 1]:
        paths = (root / mask for _, mask in available[name])
        if is_cityscapes or (may_drop and masks.are_blank(paths, ignored)):
            remarks.append(f"Left out the split {name!r}, whose masks are only stand-ins.")
            del available[name]

    def order(name: str) -> np.ndarray:
        if known[0].is_plain and name in lacking:
            image, mask = lacking[name]
            raise UsageError(f"The image {root / image} has no mask. Expected {root / mask}.png.")
        return np.arange(len(available[name]))

    def hold_out(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(indices) < 2:
            raise UsageError(f"{root} needs two images: one to train on and one to hold out.")
        return indices[indices % HELD_OUT_EVERY > 0], indices[::HELD_OUT_EVERY]

    wanted = wanted or [ALL if WHOLE in available else "test"]
    choices, held = splits.choose(wanted, available, order, hold_out, str(root))
    placed = {name: [(root / x, root / y) for x, y in pairs] for name, pairs in available.items()}
    chosen = [(x.split, [placed[x.origin][i] for i in x.indices]) for x in choices]
    return Found(chosen, [x for xs in placed.values() for x in xs], benchmark, remarks + held)


def _checked(images: str, masks: str) -> Layout:
    first, second = (x.replace("**/*", "*").removesuffix(".*").count("*") for x in (images, masks))
    if not 0 < first == second or ("{split}" in masks) > ("{split}" in images):
        raise UsageError(
            "Give both of `images` and `masks`, with the same wildcards, as in 'photos/*.jpg' and "
            f"'truth/*.png', got {images!r} and {masks!r}."
        )
    return Layout(images, masks)


def _paired(
    known: Sequence[Layout], files: Sequence[str], root: Path, is_stored: bool
) -> tuple[dict[str, dict[_Pair, str]], dict[str, _Pair]]:
    """By split, its pairs with the text of their `*`, and an image with the mask that it lacks."""

    def place(path: str) -> tuple[list[str], str]:
        """An order that is the same on every file system, and on which stored runs depend."""
        parts = composed(path).split("/")
        return (parts[:-1], parts[-1]) if known[0].is_plain else (parts, "")

    files = sorted(files, key=place)
    lacking: dict[str, _Pair] = {}
    found: dict[str, dict[_Pair, str]] = collections.defaultdict(dict)
    owners: dict[tuple[str, str], str] = {}
    for layout in known:
        by_name = collections.defaultdict(list)
        for split, name, mask in _matches(layout.masks, files, root):
            by_name[split, name].append(mask)
        taken = {x for xs in by_name.values() for x in xs}  # beside its image, a mask fits both
        images = [x for x in files if x not in taken]
        for split, name, image in _matches(layout.images, images, root):
            own, endings = split * ("{split}" in layout.masks), (*MASK_ENDINGS, Path(image).suffix)
            keys = ((own, name + x) for x in ("", *endings * layout.is_plain))
            mask, *more = next((by_name[x] for x in keys if x in by_name), [""])
            if not mask:
                expected = layout.masks.replace("{split}", split)
                for text in name.split("*"):
                    expected = expected.replace("*", text, 1)
                lacking.setdefault(split or layout.split, (image, expected))
            elif more:
                raise UsageError(f"The image {root / image} has two masks: {mask} and {more[0]}.")
            elif (other := owners.setdefault((split, mask), image)) != image and not is_stored:
                raise UsageError(f"{root / other} and {image} have one mask. Keep only one.")
            else:
                found[split or layout.split][image, mask] = name
    if not found:
        raise UsageError(
            f"No image in {root} that fits {known[0].images!r} has a mask that fits "
            f"{known[0].masks!r}. Each * of `images` and `masks` must be the same text."
        )
    return found, lacking


def _matches(pattern: str, files: Sequence[str], root: Path) -> Iterator[tuple[str, str, str]]:
    """Yields the files that fit a pattern, each after its split and the text of its stars."""
    text = composed(pattern).replace("\\", "/").replace("**/*", "*")
    text = text.removeprefix(f"{root.absolute().as_posix()}/").removeprefix("./")
    stem, extension = posixpath.splitext(text.removesuffix(".*"))
    ending = re.escape(extension)
    ending = f"(?i:{ending})" if listing.is_image(text) else ending + r"\.\w+"
    rule = re.escape(stem).replace(r"\*", "(.+)").replace(r"\{split\}", "(?P<split>[^/]+)", 1)
    expression = re.compile(rule.replace(r"\{split\}", "(?P=split)") + ending)
    place = expression.groupindex.get("split")
    for file in files:
        if match := expression.fullmatch(composed(file)):
            stars = (x for i, x in enumerate(match.groups(), 1) if i != place)
            yield match.groupdict().get("split", WHOLE), "*".join(stars), file


def _listed(path: Path, named: dict[_Pair, str], encoding: str | None, split: str) -> list[_Pair]:
    pairs = {name: pair for pair, name in named.items()}
    lines = map(str.strip, composed(listing.read_text(str(path), encoding)).splitlines())
    # The pets' lists go on with numbers.
    names = [x if x in pairs else x.split()[0] for x in lines if x and not x.startswith("#")]
    if split == "test" and pairs.keys().isdisjoint(names):  # a competition keeps its masks
        return []
    if not names:
        raise UsageError(f"{path} is empty.")
    if missing := [name for name in names if name not in pairs]:
        raise UsageError(f"{path} lists {missing[0]!r}, which lacks its image or its mask.")
    return [pairs[name] for name in sorted(set(names))]
