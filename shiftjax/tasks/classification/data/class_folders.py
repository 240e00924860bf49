"""Folders of class subfolders, which may lie in a folder for each split."""

import collections
import difflib
import itertools
import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.listing import Tree
from shiftjax.data.source import FileRecords, Source, composed, fingerprint
from shiftjax.data.training_files import left_out, some
from shiftjax.errors import UsageError
from shiftjax.tasks.classification.data import label_tables
from shiftjax.tasks.images import layouts

_LAYOUT = "Put each image in a folder named after its class"
_MASK = r"(?<![a-z])(masks?|gt|ground.?truth|seg(mentation)?s?|annotations?|labels/)"


class _Part(NamedTuple):
    """A split's folder, and the paths in it of each class's images."""

    where: str
    classes: dict[str, list[str]]


def open_folder(
    root: str, tree: Tree, wanted: Sequence[str] | None, literal: bool | None
) -> tuple[list[Source], list[str]]:
    """Opens the splits of a listed folder. Also returns remarks on what was done with it.

    None is its test split or, if it has no splits, all of it, which then needs no classes.
    `literal` finds no masks, and only the splits whose folders are asked for or plainly named.
    """
    asked = [splits.name_of(x) for x in wanted or ["test"]]
    images = {folder: list(filter(listing.is_image, names)) for folder, names in tree.items()}
    top, inside = _unwrapped(root, images, asked)
    parts, masks = _split_folders(top, inside, asked, literal), []
    if not parts and list(wanted or [splits.ALL]) == [splits.ALL] and not _has_classes(inside):
        paths = sorted(listing.image_paths(inside))
        listing.check_heic(f"{top}/{path}" for path in paths)
        records = FileRecords(top, paths, np.zeros(len(paths), int))
        return [Source(records, (), 3, splits.ALL, root=top)], _unused(root, tree, (root,))

    has_folders, parts = bool(parts), parts or {"train": _Part(top, _classes(inside))}
    if not literal:
        masks = [path for part in parts.values() for path in _remove_masks(part)]
    if not (has_folders or literal):
        within = splits.implied([*itertools.chain(*parts["train"].classes.values())], below=1)
        parts = {x: _Part(top, _by_class(y)) for x, y in within.items()} or parts
    wanted = wanted or ["test" if has_folders or len(parts) > 1 else splits.ALL]
    train = splits.stand_in("train", parts)
    class_names = sorted({x for y in ([train] if train else parts) for x in parts[y].classes})
    if wanted != [splits.ALL] and (fault := _no_classes(class_names, literal)):
        raise UsageError(f"{top} {fault}. {_advice(root, tree)}.")

    chosen, labels = {}, dict.fromkeys(parts, np.zeros(0, int))
    for name in sorted(filter(None, {splits.stand_in(x, parts) for x in ("train", *asked)})):
        chosen[name], labels[name] = _labelled(parts[name], class_names)
    if has_folders:
        _check_links(chosen, parts)
    choices, remarks = splits.choose_labelled(wanted, labels, top)
    sources = []
    for split, origin, indices in choices:
        if split == splits.ALL and origin != split:
            indices = np.sort(indices)
        where, names = parts[origin].where, [chosen[origin][i] for i in indices.tolist()]
        listing.check_heic(f"{where}/{name}" for name in names)
        records = FileRecords(where, names, labels[origin][indices])
        mark = fingerprint(len(names), [*class_names, *names])  # a name starts with its class
        is_beside = train is not None and where == parts[train].where
        sources.append(Source(records, tuple(class_names), 3, split, mark, (), where, is_beside))
    used = tuple(f"{part.where}/" for part in parts.values())
    return sources, remarks + left_out("mask(s)", sorted(masks)) + _unused(root, tree, used)


def _subtrees(tree: Tree) -> dict[str, Tree]:
    """What lies in each subfolder that holds images."""
    found: dict[str, Tree] = collections.defaultdict(dict)
    for folder, names in tree.items():
        top, _, rest = folder.partition("/")
        found[top][rest] = names
    return {top: inside for top, inside in sorted(found.items()) if top and any(inside.values())}


def _has_classes(tree: Tree) -> bool:
    """Whether most images lie in subfolders. This tells a split `train` from photos of trains."""
    return 2 * len(tree.get("", ())) < sum(map(len, tree.values()))


def _classes(tree: Tree) -> dict[str, list[str]]:
    return _by_class([f"{folder}/{name}" for folder in tree if folder for name in tree[folder]])


def _by_class(paths: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = collections.defaultdict(list)
    for folder, own in itertools.groupby(paths, lambda path: path.partition("/")[0]):
        found[composed(folder)] += own
    return dict(found)


def _unwrapped(root: str, tree: Tree, asked: Collection[str]) -> tuple[str, Tree]:
    """Enters the single folder that archives wrap their contents in."""
    while len(inside := _subtrees(tree)) == 1:
        ((name, subtree),) = inside.items()
        if name in asked or splits.is_word(name) or not _has_classes(subtree):
            break
        root, tree = f"{root}/{name}", subtree
    return root, tree


def _split_folders(
    root: str, tree: Tree, asked: Collection[str], literal: bool | None
) -> dict[str, _Part]:
    """The labelled splits that have a folder of their own."""
    inside = _subtrees(tree)
    nested = [name for name in inside if _has_classes(inside[name])]
    is_split = splits.word_in if splits.are_apart(nested) and not literal else splits.is_word
    parts = {}
    for name in (x for x in nested if x in asked or is_split(x)):
        where, own = f"{root}/{name}", inside[name]
        if list(again := _subtrees(own)) == [name] and _has_classes(again[name]):  # an archive's
            where, own = f"{where}/{name}", again[name]
        parts[name] = _Part(where, _classes(own))
    if train := splits.stand_in("train", parts):  # test/images holds no classes
        parts = {name: x for name, x in parts.items() if _are_alike(x, parts[train])}
    # Competitions ship a test folder without labels. Any other is a mistake.
    named = [x for x in inside if (x in asked or splits.is_word(x)) and splits.kind_of(x) != "test"]
    for name in asked if parts else ():
        if (flat := splits.stand_in(name, named)) and not splits.stand_in(name, parts):
            raise UsageError(f"{root}/{flat} has no class folders. {_LAYOUT}, as in train.")
    return parts


def _are_alike(part: _Part, train: _Part) -> bool:
    known = [x.casefold() for x in train.classes]
    return any(difflib.get_close_matches(x.casefold(), known, 1, 0.8) for x in part.classes)


def _remove_masks(part: _Part) -> Iterator[str]:
    """Takes out the images that are named like another of their class, but for a word for masks."""

    def key(path: str, words: str = _MASK) -> str:
        return re.sub(rf"{words}|(?<![a-z])(images?|imgs?)|\.\w+$|[\W_]", "", names[path])

    for paths in part.classes.values():
        if not re.search(_MASK, "\n".join(paths).lower()):
            continue
        names = {path: path.partition("/")[2].lower() for path in paths}
        marked = {path for path, name in names.items() if re.search(_MASK, name)}
        photos = set(map(key, names.keys() - marked))
        # An image with several masks numbers them.
        masks = {x for x in marked if photos & {key(x), key(x, _MASK + r"_\d+")}}
        paths[:] = [x for x in paths if x not in masks]
        yield from (f"{part.where}/{x}" for x in masks)


def _no_classes(names: Sequence[str], literal: bool | None) -> str | None:
    """Says so if folders that are taken for classes are plainly something else."""
    if len(names) < 2:
        return f"has only the class {names[0]!r}" if names else "has no class folders"
    # A train and a test tube are classes, and so are two kinds of train.
    kinds = set(map(splits.kind_of, names)) - {""}
    are_splits = splits.look_like_splits(names) or ("train" in kinds and len(kinds) == len(names))
    if literal or not (are_splits or layouts.are_images_and_masks(names)):
        return None
    what = "splits" if are_splits else "images and their masks"
    return f"has the folders {some(names)}, which are {what} and not classes"


def _advice(root: str, tree: Tree) -> str:
    """What to do with images that are not in class folders."""
    if layouts.is_known(tree):
        return "Use shiftjax train --config=segmentation, or rename folders that are classes"
    tables = [posixpath.join(x, y) for x in tree for y in tree[x] if label_tables.is_table(y)]
    if tables := sorted(tables, key=lambda path: ("train" not in path.lower(), path)):
        return f"{_LAYOUT}, or if {root}/{tables[0]} holds the labels, give that file as `name`"
    return f"{_LAYOUT}, or give a CSV file of labels as `name`"


def _labelled(part: _Part, class_names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    if strangers := part.classes.keys() - set(class_names):
        near = difflib.get_close_matches(min(strangers), class_names, n=1)
        remedy = "Add some, or remove that folder, or choose another `eval_split`."
        raise UsageError(
            f"The class {min(strangers)!r} in {part.where} has no training images. "
            + (f"Did you mean {near[0]!r}?" if near else remedy)
        )
    groups = [sorted(part.classes.get(name, ()), key=composed) for name in class_names]
    return list(itertools.chain(*groups)), np.repeat(range(len(groups)), list(map(len, groups)))


def _unused(root: str, tree: Tree, used: tuple[str, ...]) -> list[str]:
    """Accounts for everything but the images in folders whose paths start with one of `used`."""
    left = []
    for folder, names in sorted(tree.items()):
        is_used = (where := f"{root}/{folder}".rstrip("/")).startswith(used)
        left.append(sorted(f"{where}/{x}" for x in names if not (is_used and listing.is_image(x))))
    # One of each folder comes first, as only a few are shown.
    paths = [x for row in itertools.zip_longest(*filter(None, left)) for x in row if x]
    empty = {x for x in tree if x and not tree[x]} - set(map(posixpath.dirname, tree))
    return [
        *left_out("image(s) in no class of a split", [*filter(listing.is_image, paths)]),
        *left_out("empty folder(s)", [f"{root}/{x}" for x in sorted(empty)]),
        *left_out("file(s) of other kinds", [x for x in paths if not listing.is_image(x)]),
    ]


def _check_links(paths: Mapping[str, Sequence[str]], parts: Mapping[str, _Part]) -> None:
    """Raises for a folder that is linked into two splits, also in a set too large for digests."""
    owners: dict[str, str] = {}
    for split, own in paths.items():
        for folder in sorted({path.rpartition("/")[0] for path in own}):
            real = os.path.realpath(f"{parts[split].where}/{folder}")
            if owners.setdefault(real, split) != split:
                splits.sharing(owners[real], split, real)
