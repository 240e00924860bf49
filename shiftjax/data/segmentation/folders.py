"""Finding the images of a folder, and the mask of each."""

import collections
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from shiftjax.errors import UsageError, unknown

Pairs = list[tuple[Path, Path]]

_IMAGE_FOLDERS = ("images", "imgs", "img_dir")
_MASK_FOLDERS = ("masks", "annotations", "labels", "ann_dir")
_MASK_ENDINGS = ("", "_mask", "_label", "_seg", "_gt", "_L")
_EXTENSIONS = (
    *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm"),
    *(".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_VALIDATION = ("val", "validation", "valid")
# The folders that may stand for a split, best first.
_STAND_INS = {
    **dict.fromkeys(("train", "training"), ("train", "training")),
    **dict.fromkeys(_VALIDATION, _VALIDATION),
    "test": ("test", "testing", *_VALIDATION),
}
_LIKE_A_SPLIT = re.compile(r"(train|test|val)(ing|id|idation)?([^a-z].*)?", re.IGNORECASE)
_HELD_OUT_EVERY = 10


def find_pairs(root: Path, split: str) -> tuple[str, Pairs]:
    """Returns the name of the split that was found, and each of its images with its mask."""
    splits = _split_folders(root)
    has_splits = split in splits or any(map(_LIKE_A_SPLIT.fullmatch, splits))
    if not has_splits and (whole := _image_and_mask(root)):
        return _part_of(_pairs(*whole), split, root)
    if not splits:
        raise UsageError(
            f"{root} needs the folders images and masks. They may each hold a folder for each "
            "split, or lie in one: images/train or train/images."
        )
    spellings = {name.lower(): name for name in splits} | {name: name for name in splits}
    for wanted in (split, *_STAND_INS.get(split, ())):
        if name := spellings.get(wanted):
            return name, _pairs(*splits[name])
    raise UsageError(f"{root}: {unknown('split', split, splits)}")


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
        [inside[x] for x in names if x in inside] for names in (_IMAGE_FOLDERS, _MASK_FOLDERS)
    )
    return (images[0], masks[0]) if images and masks else None


def _subfolders(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir())
    return {path.name: path for path in paths if path.is_dir() and not path.name.startswith(".")}


def _part_of(pairs: Pairs, split: str, root: Path) -> tuple[str, Pairs]:
    """Splits a folder that has no splits: every tenth image is held out."""
    if split not in _STAND_INS:
        raise UsageError(f"{root} has no split folders, so use the splits 'train' and 'val'.")
    if len(pairs) < 2:
        raise UsageError(f"{root} needs at least two images: one to train on and one to hold out.")
    if "train" in _STAND_INS[split]:
        return "train", [pair for i, pair in enumerate(pairs) if i % _HELD_OUT_EVERY]
    return "val", pairs[::_HELD_OUT_EVERY]


def _pairs(images: Path, masks: Path) -> Pairs:
    by_stem = collections.defaultdict(list)
    for path in _pictures(masks):
        by_stem[path.relative_to(masks).with_suffix("").as_posix()].append(path)
    pairs = []
    for image in _pictures(images):
        stem = image.relative_to(images).with_suffix("").as_posix()
        names = (*(stem + ending for ending in _MASK_ENDINGS), stem + image.suffix)
        found = next((by_stem[name] for name in names if name in by_stem), [])
        if not found:
            raise UsageError(f"The image {image} has no mask. Expected {masks / stem}.png.")
        if len(found) > 1:
            raise UsageError(f"The image {image} has two masks: {found[0]} and {found[1]}.")
        pairs.append((image, found[0]))
    if not pairs:
        raise UsageError(f"{images} has no images. These are read: {' '.join(_EXTENSIONS)}.")
    if unused := set().union(*by_stem.values()) - {mask for _, mask in pairs}:
        message = f"{len(unused)} mask(s) have no image and are left out, such as {min(unused)}."
        warnings.warn(message, stacklevel=2)
    return pairs


def _pictures(folder: Path) -> Iterator[Path]:
    """In a fixed order, and without hidden files, such as those that macOS leaves."""
    for parent, inside, names in os.walk(folder, followlinks=True):
        inside[:] = sorted(name for name in inside if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(_EXTENSIONS) and not name.startswith("."):
                yield Path(parent, name)
