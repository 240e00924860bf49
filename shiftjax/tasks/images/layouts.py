"""Where the usual sets keep their images and masks, as two patterns."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from shiftjax.data import listing
from shiftjax.data.splits import WHOLE
from shiftjax.errors import UsageError

MASK_ENDINGS = ("_mask", "_label", "_seg", "_gt", "_L")
FOLDERS = ("images", "imgs", "img_dir"), ("masks", "annotations", "labels", "ann_dir")
_IMAGES = re.compile(r"(^|_|jpeg)(img|image)s?(_dir)?$|^leftimg8bit$")
_MASKS = re.compile(
    r"(^|_)(mask|label|ann|annotation|gt|gtfine|ground_?truth|seg|segmentation(class)?|manual)"
    r"s?(_dir)?$"
)
# Tells whether some folders that lie side by side are splits.
_AreSplits = Callable[[Collection[str]], bool]


class Layout(NamedTuple):
    """Where a set's files lie in its folder.

    Attributes:
        images: A pattern. `*` is any text, `{split}` is a split's name, and a missing extension is
            that of any image.
        masks: The same for the masks. An image and its mask have the same text for each `*`.
        lists: By split, a text file whose lines start with what `*` stands for.
        is_plain: Whether these are two folders of their own. Then every image needs a mask, whose
            name may have one of `MASK_ENDINGS`.
        split: That of the files, if the patterns do not say.
    """

    images: str
    masks: str
    lists: Mapping[str, str] = {}
    is_plain: bool = False
    split: str = WHOLE


def recognise(tree: listing.Tree, are_splits: _AreSplits) -> list[Layout]:
    """Finds folders of images and of masks, a benchmark as it unpacks, or masks beside images."""
    top = _above(tree, "images", "annotations/trimaps")
    if top is not None and f"{top}images/trimaps" not in tree:
        lists = {"train": f"{top}annotations/trainval.txt", "test": f"{top}annotations/test.txt"}
        return [Layout(f"{top}images/*", f"{top}annotations/trimaps/*", lists)]
    if plain := _in_folders(tree, are_splits):
        return plain
    if (top := _above(tree, "JPEGImages", "SegmentationClass")) is not None:
        names = ("train", "val", "trainval", "test")
        lists = {x: f"{top}ImageSets/Segmentation/{x}.txt" for x in names}
        return [Layout(f"{top}JPEGImages/*", f"{top}SegmentationClass/*", lists)]
    # Each of Cityscapes' two archives may have been unpacked into a folder of its own.
    if None not in (tops := (_above(tree, "leftImg8bit"), _above(tree, "gtFine"))):
        has_train_ids = any("_labelTrainIds." in name for names in tree.values() for name in names)
        masks = f"{tops[1]}gtFine/{{split}}/*_gtFine_label{'Train' * has_train_ids}Ids"
        return [Layout(f"{tops[0]}leftImg8bit/{{split}}/*_leftImg8bit", masks)]
    return _beside(tree, are_splits)


def is_known(tree: listing.Tree) -> bool:
    """Whether a folder holds images and their masks, in any layout that is read."""
    parts = {part for folder in tree for part in folder.split("/")}
    return are_images_and_masks(parts) or bool(_beside(tree, any))


def are_images_and_masks(folders: Iterable[str]) -> bool:
    names = {re.sub("[ -]", "_", name.lower()) for name in folders}
    return any(map(_IMAGES.search, names)) and any(map(_MASKS.search, names))


def _in_folders(tree: listing.Tree, are_splits: _AreSplits) -> list[Layout]:
    """`images/train` or `train/images`, or either with other folders or none in place of splits."""
    spelled = {x.lower(): x for x in sorted(tree)}

    def both(top: str) -> list[str]:
        found = ([spelled[y] for x in xs if (y := top.lower() + x) in spelled] for xs in FOLDERS)
        folders = [x[0] for x in found if x]
        return folders if len(folders) == 2 else []

    if folders := both(""):
        inside = [x.partition("/")[2] for x in tree if posixpath.dirname(x) == folders[0]]
        has_splits = are_splits(inside) and any(f"{folders[1]}/{x}" in tree for x in inside)
        images, masks = (x + "/{split}" * has_splits + "/*" for x in folders)
        return [Layout(images, masks, is_plain=True)]
    tops = {x: y for x in sorted(tree) if "/" not in x and (y := both(f"{x}/"))}
    if tops and not are_splits(tops):
        tops = {WHOLE: [f"*/{posixpath.basename(x)}" for x in tops[min(tops)]]}
    return [Layout(f"{x}/*", f"{y}/*", is_plain=True, split=top) for top, (x, y) in tops.items()]


def _above(tree: listing.Tree, *folders: str) -> str | None:
    """The start of the paths to some folders that lie side by side, however deep."""
    ends = (x.removesuffix(folders[0]) for x in tree if f"/{x}".endswith(f"/{folders[0]}"))
    tops = sorted(top for top in ends if all(top + folder in tree for folder in folders))
    if len(tops) > 1 and len(folders) > 1:
        raise UsageError(
            f"There are sets in both {tops[0] or './'} and {tops[1]}. Give one as `name`."
        )
    return tops[-1] if tops else None


def _beside(tree: listing.Tree, are_splits: _AreSplits) -> list[Layout]:
    files = set(listing.image_paths(tree))
    stems = {posixpath.splitext(x)[0] for x in files}
    counts = {("*", f"*{end}"): sum(x + end in stems for x in stems) for end in MASK_ENDINGS}
    counts["*.jpg", "*.png"] = sum({f"{x}.jpg", f"{x}.png"} <= files for x in stems)
    (images, masks), count = max(counts.items(), key=lambda item: item[1])
    if not count or 4 * count < len(files):
        return []
    top = posixpath.join(posixpath.commonpath([posixpath.dirname(x) for x in files]), "")
    below = {x.removeprefix(top).partition("/")[0] for x in files if "/" in x.removeprefix(top)}
    start = (top + "{split}/") * are_splits(below)
    return [Layout(start + images, start + masks)]
