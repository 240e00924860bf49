"""Finding the images of a folder, and the mask of each."""

import collections
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from shiftjax.data import listing
from shiftjax.data.segmentation import layouts
from shiftjax.data.segmentation.benchmarks import Classes
from shiftjax.data.segmentation.layouts import (
    IMAGE_FOLDERS,
    MASK_ENDINGS,
    MASK_FOLDERS,
    WHOLE,
    Layout,
    Pairs,
)
from shiftjax.data.source import composed
from shiftjax.data.splits import HELD_OUT_EVERY, is_word, kind_of, stand_in, word_in
from shiftjax.errors import UsageError, unknown


class Folder(NamedTuple):
    """A set's `root`, the means to list each of its `splits`, and its `classes` if known."""

    root: Path
    splits: Mapping[str, Callable[[], Pairs]]
    classes: Classes | None = None

    def find(self, split: str, among: Sequence[str]) -> tuple[str, Pairs]:
        """Returns the name that a split was found by, and each of its images with its mask."""
        names = [name for name in self.splits if name != WHOLE]
        has_splits = split in names or any(map(word_in, names))
        if WHOLE in self.splits and not has_splits:
            return _part_of(self.splits[WHOLE](), split, self.root)
        # A competition's test images have no masks.
        lacks_one = not all(stand_in(name, names) for name in among) and is_word(split)
        if lacks_one and names == [stand_in("train", names)]:
            return _part_of(self.splits[names[0]](), split, self.root)
        if name := stand_in(split, names):
            return name, self.splits[name]()
        raise UsageError(f"{self.root}: {unknown('split', split, names)}")


def open_folder(root: Path, images: str | None, masks: str | None) -> Folder | None:
    """Finds the layout that two patterns give, or one that is known. None has no masks."""
    if (images is None) != (masks is None):
        raise UsageError("Give both of `images` and `masks`, or neither.")
    is_pets = (root / "annotations/trimaps").is_dir() and not (root / "images/trimaps").is_dir()
    if images is None and not is_pets:
        folders = _split_folders(root) | ({WHOLE: x} if (x := _image_and_mask(root)) else {})
        if folders:
            return Folder(
                root, {name: functools.partial(_pairs, *x) for name, x in folders.items()}
            )
    tree = listing.list_tree(str(root))
    if (layout := Layout(images, masks) if images and masks else layouts.recognise(tree)) is None:
        return None
    splits = {name: pairs.copy for name, pairs in layout.pairs(root, tree).items()}
    return Folder(root, splits, layout.classes)


def _split_folders(root: Path) -> dict[str, tuple[Path, Path]]:
    """The images' folder and the masks' for each split that has both."""
    if whole := _image_and_mask(root):
        images, masks = map(_subfolders, whole)
        return {name: (images[name], masks[name]) for name in images if name in masks}
    found = {name: _image_and_mask(folder) for name, folder in _subfolders(root).items()}
    return {name: folders for name, folders in found.items() if folders}


def _image_and_mask(folder: Path) -> tuple[Path, Path] | None:
    inside = {name.lower(): path for name, path in _subfolders(folder).items()}
    images, masks = (
        [inside[x] for x in names if x in inside] for names in (IMAGE_FOLDERS, MASK_FOLDERS)
    )
    return (images[0], masks[0]) if images and masks else None


def _subfolders(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir())
    return {path.name: path for path in paths if path.is_dir() and not listing.is_litter(path.name)}


def _part_of(pairs: Pairs, split: str, root: Path) -> tuple[str, Pairs]:
    """Splits a folder that has no splits: every tenth image is held out."""
    if not is_word(split):
        raise UsageError(f"{root} has no split folders, so use the splits 'train' and 'val'.")
    if len(pairs) < 2:
        raise UsageError(f"{root} needs at least two images: one to train on and one to hold out.")
    if kind_of(split) == "train":
        return "train", [pair for i, pair in enumerate(pairs) if i % HELD_OUT_EVERY]
    return "val", pairs[::HELD_OUT_EVERY]


def _pairs(images: Path, masks: Path) -> Pairs:
    by_stem = collections.defaultdict(list)
    for path in _pictures(masks):
        by_stem[composed(path.relative_to(masks).with_suffix("").as_posix())].append(path)
    pairs = []
    for image in _pictures(images):
        stem = composed(image.relative_to(images).with_suffix("").as_posix())
        names = (stem, *(stem + ending for ending in MASK_ENDINGS), stem + image.suffix)
        found = next((by_stem[name] for name in names if name in by_stem), [])
        if not found:
            raise UsageError(f"The image {image} has no mask. Expected {masks / stem}.png.")
        if len(found) > 1:
            raise UsageError(f"The image {image} has two masks: {found[0]} and {found[1]}.")
        pairs.append((image, found[0]))
    if not pairs:
        raise UsageError(f"{images} has no images. These are read: {' '.join(listing.EXTENSIONS)}.")
    if unused := set().union(*by_stem.values()) - {mask for _, mask in pairs}:
        message = f"{len(unused)} mask(s) have no image and are left out, such as {min(unused)}."
        warnings.warn(message, stacklevel=2)
    return pairs


def _pictures(folder: Path) -> list[Path]:
    """In an order that is the same on every file system."""
    tree = listing.list_tree(str(folder))
    return [
        folder / inside / name
        for inside in sorted(tree, key=lambda path: composed(path).split("/"))
        for name in sorted(filter(listing.is_image, tree[inside]), key=composed)
    ]
