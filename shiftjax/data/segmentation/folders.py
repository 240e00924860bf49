"""Finding the images of a folder, and the mask of each."""

import collections
import warnings
from pathlib import Path

from shiftjax.data import listing
from shiftjax.data.source import composed
from shiftjax.data.splits import HELD_OUT_EVERY, LIKE_A_SPLIT, STAND_INS, stand_in
from shiftjax.errors import UsageError, unknown

Pairs = list[tuple[Path, Path]]

_IMAGE_FOLDERS = ("images", "imgs", "img_dir")
_MASK_FOLDERS = ("masks", "annotations", "labels", "ann_dir")
_MASK_ENDINGS = ("", "_mask", "_label", "_seg", "_gt", "_L")


def find_pairs(root: Path, split: str) -> tuple[str, Pairs]:
    """Returns the name of the split that was found, and each of its images with its mask."""
    splits = _split_folders(root)
    has_splits = split in splits or any(map(LIKE_A_SPLIT.fullmatch, splits))
    if not has_splits and (whole := _image_and_mask(root)):
        return _part_of(_pairs(*whole), split, root)
    if not splits:
        raise UsageError(
            f"{root} needs the folders images and masks. They may each hold a folder for each "
            "split, or lie in one: images/train or train/images."
        )
    if name := stand_in(split, splits):
        return name, _pairs(*splits[name])
    raise UsageError(f"{root}: {unknown('split', split, splits)}")


def has_masks(root: Path) -> bool:
    """Tells whether a folder is laid out as images beside masks."""
    return bool(_image_and_mask(root) or _split_folders(root))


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
    return {path.name: path for path in paths if path.is_dir() and not listing.is_litter(path.name)}


def _part_of(pairs: Pairs, split: str, root: Path) -> tuple[str, Pairs]:
    """Splits a folder that has no splits: every tenth image is held out."""
    if split not in STAND_INS:
        raise UsageError(f"{root} has no split folders, so use the splits 'train' and 'val'.")
    if len(pairs) < 2:
        raise UsageError(f"{root} needs at least two images: one to train on and one to hold out.")
    if "train" in STAND_INS[split]:
        return "train", [pair for i, pair in enumerate(pairs) if i % HELD_OUT_EVERY]
    return "val", pairs[::HELD_OUT_EVERY]


def _pairs(images: Path, masks: Path) -> Pairs:
    by_stem = collections.defaultdict(list)
    for path in _pictures(masks):
        by_stem[composed(path.relative_to(masks).with_suffix("").as_posix())].append(path)
    pairs = []
    for image in _pictures(images):
        stem = composed(image.relative_to(images).with_suffix("").as_posix())
        names = (*(stem + ending for ending in _MASK_ENDINGS), stem + image.suffix)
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
