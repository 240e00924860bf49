"""Folders of class subfolders, which may lie in a folder for each split."""

import collections
import difflib
import functools
import itertools
import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.classification import label_tables
from shiftjax.data.listing import Tree
from shiftjax.data.segmentation import layouts
from shiftjax.data.source import FileRecords, Source, composed, fingerprint
from shiftjax.errors import UsageError

_LAYOUT = "Put each image in a folder named after its class"
_ANY_SPLIT = re.compile(r"(?:^|[^a-z])(train|test|val)(?:ing|id|idation)?(?:$|[^a-z])")
_TESTS = ("test", "testing")
_WITHOUT_TRAINING = "Add some, or remove that folder, or choose another `eval_split`."


def open_folder(root: str, tree: Tree, wanted: Sequence[str]) -> tuple[list[Source], list[str]]:
    """Opens the splits of a listed folder. Also returns remarks on what was done with it."""
    asked = [splits.name_of(split) for split in wanted]
    images = {folder: list(filter(listing.is_image, names)) for folder, names in tree.items()}
    top, images = _unwrapped(root, images, asked)
    advice = functools.partial(_advice, root, tree)
    folders, remarks = _split_folders(top, images, asked, advice)
    remarks += _drop_unlabelled(folders, asked)

    used = {splits.stand_in(name, folders) for name in ("train", *asked)}
    train = splits.stand_in("train", folders)
    classes = {name: _classes(inside) for name, (_, inside) in folders.items()}
    class_names = sorted(classes[train] if train else set().union(*classes.values()))
    if len(class_names) < 2:
        raise UsageError(f"{top} has only the class {class_names[0]!r}. {advice()}.")
    _check_classes(top, class_names, advice)
    if layouts.is_known({"": max(images.values(), key=len)}):
        remarks.append("Masks seem to lie beside the images, and each is taken for an image too.")

    paths, labels = {}, dict.fromkeys(folders, np.zeros(0, int))
    for name in (name for name in sorted(folders) if name in used):
        where, inside = folders[name]
        paths[name], labels[name] = _labelled(where, classes[name], class_names)
        listing.check_heic(f"{where}/{path}" for path in paths[name])
        remarks += _left_out(where, inside, class_names)
    _check_links({name: folders[name] for name in paths})
    others = [f"{x}/{y}" for x in tree if x for y in tree[x] if not listing.is_image(y)]
    if others:
        remarks.append(f"Left out {len(others)} file(s) of other kinds, such as {min(others)}.")

    choices, more = splits.choose_labelled(wanted, labels, top)
    sources = []
    for split, origin, indices in choices:
        names, where = [paths[origin][i] for i in indices.tolist()], folders[origin][0]
        records = FileRecords(where, names, labels[origin][indices])
        mark = fingerprint(len(names), [*class_names, *names])  # a name starts with its class
        place: dict[str, Any] = {"root": where, "is_beside_training": origin == train}
        sources.append(Source(records, tuple(class_names), 3, split, mark, **place))
    return sources, more + remarks


def open_unsplit(root: str, tree: Tree) -> tuple[Source, list[str]] | None:
    """Opens every image of a folder, with remarks, or returns None if the folder has splits."""
    images = {folder: list(filter(listing.is_image, names)) for folder, names in tree.items()}
    top, images = _unwrapped(root, images, ())
    inside = _subtrees(images)
    if _prefixed_splits(inside) or any(
        _is_split(x, ()) and _has_classes(inside[x]) for x in inside
    ):
        return None
    class_names, remarks = [], []
    if _has_classes(images):
        class_names = sorted(classes := _classes(images))
        paths, labels = _labelled(top, classes, class_names)
        remarks = _left_out(top, images, class_names)
    else:
        paths = sorted(posixpath.join(folder, name) for folder in images for name in images[folder])
        labels = np.zeros(len(paths), int)
    listing.check_heic(f"{top}/{path}" for path in paths)
    return Source(FileRecords(top, paths, labels), tuple(class_names), 3, "all", root=top), remarks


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


def _is_split(name: str, asked: Collection[str]) -> bool:
    return name in asked or bool(splits.word_in(name))


def _unwrapped(root: str, tree: Tree, asked: Collection[str]) -> tuple[str, Tree]:
    """Enters the single folder that archives wrap their contents in."""
    while len(inside := _subtrees(tree)) == 1:
        ((name, subtree),) = inside.items()
        if _is_split(name, asked) or not _has_classes(subtree):
            break
        root, tree = f"{root}/{name}", subtree
    return root, tree


def _split_folders(
    root: str, tree: Tree, asked: Collection[str], advice: Callable[[], str]
) -> tuple[dict[str, tuple[str, Tree]], list[str]]:
    """The path and the contents of each labelled split. Without any, the whole is `train`."""
    inside = _subtrees(tree)
    named = {name: subtree for name, subtree in inside.items() if _is_split(name, asked)}
    named |= _prefixed_splits(inside)
    found = {name: _entered(root, name, x) for name, x in named.items() if _has_classes(x)}
    if not found:
        if len(named) == len(inside):
            where = f"{root}/{min(inside)}" if inside else root
            raise UsageError(f"{where} has no class folders. {advice()}.")
        return {"train": (root, tree)}, []
    for name in asked:
        # Competitions ship a test folder without labels. Any other is a mistake.
        flat = splits.stand_in(name, [x for x in named if x.lower() not in _TESTS])
        if flat and not splits.stand_in(name, found):
            raise UsageError(f"{root}/{flat} has no class folders. {_LAYOUT}, as in train.")
    reasons = dict.fromkeys(inside, "is no split") | dict.fromkeys(named, "has no class folders")
    return found, [f"Left out {root}/{x}, which {reasons[x]}." for x in inside if x not in found]


def _advice(root: str, tree: Tree) -> str:
    """What to do with images that are not in class folders."""
    if layouts.is_known(tree):
        return "It holds images and their masks, so train with --config=segmentation"
    tables = [posixpath.join(x, y) for x in tree for y in tree[x] if label_tables.is_table(y)]
    if tables := sorted(tables, key=lambda path: ("train" not in path.lower(), path)):
        return f"{_LAYOUT}, or if {root}/{tables[0]} holds the labels, give that file as `name`"
    return f"{_LAYOUT}, or give a CSV file of labels as `name`"


def _drop_unlabelled(folders: dict[str, tuple[str, Tree]], asked: Collection[str]) -> list[str]:
    """Takes out a test split whose subfolders, such as `images`, are nothing like the classes."""
    train, remarks = splits.stand_in("train", folders), []
    known = [name.casefold() for name in _classes(folders[train][1])] if train else []
    for name in [x for x in folders if x != train and known]:
        where, inside = folders[name]
        if any(difflib.get_close_matches(x.casefold(), known, 1, 0.8) for x in _classes(inside)):
            continue
        if name.lower() in _TESTS:
            del folders[name]
            remarks.append(f"Left out {where}, whose folders are not the classes of {train}.")
        elif name in (splits.stand_in(x, folders) for x in asked):
            raise UsageError(
                f"None of the folders in {where} is a class of {train}. {_LAYOUT}, as in {train}."
            )
    return remarks


def _check_classes(root: str, names: Sequence[str], advice: Callable[[], str]) -> None:
    """Raises if folders that are taken for classes are plainly something else."""
    listed = f"{root} has the folders {', '.join(names[:4])}{', …' * (len(names) > 4)}"
    if layouts.are_images_and_masks(names):
        raise UsageError(
            f"{listed}, which are images and their masks and not classes. Train with "
            "--config=segmentation, or rename the folders if they are classes."
        )
    # A train and a test tube are classes, and so are two kinds of train.
    kinds = {match[1] for name in names if (match := _ANY_SPLIT.search(name.lower()))}
    has_both = splits.stand_in("train", names) and any(
        splits.stand_in(x, names) for x in ("test", "dev", "eval", "holdout")
    )
    if has_both or ("train" in kinds and len(kinds) == len(names)):
        raise UsageError(f"{listed}, which are splits and not classes. {advice()}.")


def _prefixed_splits(inside: dict[str, Tree]) -> dict[str, Tree]:
    """Finds a pair such as `seg_train` and `seg_test`, which must not pass for two classes."""
    ends = {
        name: match[1].lower()
        for name, tree in inside.items()
        if (match := re.search("[^a-z](train|test|val)(ing|id|idation)?$", name, re.IGNORECASE))
        and _has_classes(tree)
    }
    return {name: inside[name] for name in ends} if len(set(ends.values())) > 1 else {}


def _entered(root: str, name: str, tree: Tree) -> tuple[str, Tree]:
    """A split's path and contents. One from an archive of its own lies in `train/train`."""
    inside = _subtrees(tree)
    if list(inside) == [name] and _has_classes(inside[name]):
        return f"{root}/{name}/{name}", inside[name]
    return f"{root}/{name}", tree


def _classes(tree: Tree) -> dict[str, list[str]]:
    """The paths of the images of each class, at any depth."""
    found: dict[str, list[str]] = collections.defaultdict(list)
    for folder, names in tree.items():
        if folder and names:
            found[composed(folder.partition("/")[0])] += [f"{folder}/{name}" for name in names]
    return found


def _labelled(
    where: str, classes: dict[str, list[str]], class_names: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    if strangers := classes.keys() - set(class_names):
        near = difflib.get_close_matches(min(strangers), class_names, n=1)
        raise UsageError(
            f"The class {min(strangers)!r} in {where} has no training images. "
            + (f"Did you mean {near[0]!r}?" if near else _WITHOUT_TRAINING)
        )
    groups = [sorted(classes.get(name, ()), key=composed) for name in class_names]
    return list(itertools.chain(*groups)), np.repeat(range(len(groups)), list(map(len, groups)))


def _left_out(where: str, tree: Tree, class_names: Collection[str]) -> list[str]:
    remarks = []
    if loose := tree.get(""):
        remarks.append(f"Left out {len(loose)} image(s) in no class, such as {where}/{min(loose)}.")
    if empty := {composed(x.partition("/")[0]) for x in tree if x} - set(class_names):
        remarks.append(f"Left out {len(empty)} empty class(es), such as {where}/{min(empty)}.")
    return remarks


def _check_links(folders: dict[str, tuple[str, Tree]]) -> None:
    """Raises if a linked folder puts the same images into two splits."""
    owners: dict[Path, str] = {}
    for split, (where, tree) in folders.items():
        for folder in sorted(x for x in tree if tree[x] and not listing.is_remote(where)):
            real = Path(where, folder).resolve()
            if (owner := owners.setdefault(real, split)) != split:
                raise UsageError(
                    f"The splits {owner!r} and {split!r} would share the images in {real}, through "
                    "a link. Give each split its own images."
                )
