"""Images and masks that two patterns name, as the usual benchmarks unpack."""

import dataclasses
import posixpath
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from shiftjax.data import listing
from shiftjax.data.segmentation import benchmarks
from shiftjax.data.segmentation.benchmarks import Classes
from shiftjax.data.source import composed
from shiftjax.data.splits import stand_in, word_in
from shiftjax.errors import UsageError

Pairs = list[tuple[Path, Path]]

IMAGE_FOLDERS = ("images", "imgs", "img_dir")
MASK_FOLDERS = ("masks", "annotations", "labels", "ann_dir")
MASK_ENDINGS = ("_mask", "_label", "_seg", "_gt", "_L")
_IMAGES = re.compile(r"(^|_|jpeg)(img|image)s?(_dir)?$|^leftimg8bit$")
_MASKS = re.compile(
    r"(^|_)(mask|label|ann|annotation|gt|gtfine|ground_?truth|seg|segmentation(class)?|manual)"
    r"s?(_dir)?$"
)
# The name of the only part of a set that has no splits.
WHOLE = ""


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a set's files lie in its folder.

    Attributes:
        images: A pattern. `*` is any text, `{split}` is a split's name, and a missing extension is
            that of any image.
        masks: The same for the masks. An image and its mask have the same text for each `*`.
        lists: By split, a text file whose lines start with what `*` stands for.
        unlabelled: The splits whose masks are only stand-ins.
        classes: What the labels are known to mean.
    """

    images: str
    masks: str
    lists: Mapping[str, str] = dataclasses.field(default_factory=dict)
    unlabelled: tuple[str, ...] = ()
    classes: Classes | None = None

    def pairs(self, root: Path, tree: listing.Tree) -> dict[str, Pairs]:
        """Each split's images with their masks, in an order that is the same everywhere."""
        if not 0 < _stars(self.images) == _stars(self.masks) or ("{split}" in self.masks) > (
            "{split}" in self.images
        ):
            raise UsageError(
                "`images` and `masks` need the same wildcards, as in 'photos/*.jpg' and "
                f"'truth/*.png', got {self.images!r} and {self.masks!r}."
            )
        files = _pictures(tree)
        masks = _matches(self.masks, files, root)
        taken = set(masks.values())  # beside its image, a mask matches both patterns
        images = _matches(self.images, [x for x in files if x not in taken], root)
        found: dict[str, dict[str, tuple[Path, Path]]] = {}
        unpaired = []
        for (split, *stars), image in images.items():
            if mask := masks.get((split if "{split}" in self.masks else WHOLE, *stars)):
                found.setdefault(split, {})["*".join(stars)] = root / image, root / mask
            elif split not in self.unlabelled:
                unpaired.append(image)
        if not found:
            raise UsageError(
                f"No image in {root} has a mask, such as {min(images.values())} and "
                f"{min(masks.values())}. Each * of `images` and `masks` must be the same text."
            )
        if lists := {x: root / path for x, path in self.lists.items() if (root / path).is_file()}:
            listed = {x: _listed(path, found[WHOLE], x == "test") for x, path in lists.items()}
            return {split: pairs for split, pairs in listed.items() if pairs}
        folders = {part for stars in found.get(WHOLE, ()) for part in stars.split("/")[:-1]}
        if stand_in("train", folders) and stand_in("test", folders):
            raise UsageError(
                f"{root} has splits, which {self.images!r} would mix. Give `images` and `masks` "
                "with {split} in place of their names."
            )
        if unpaired:
            message = f"{len(unpaired)} image(s) have no mask and are left out, such as"
            warnings.warn(f"{message} {root / unpaired[0]}.", stacklevel=1)
        return {x: list(pairs.values()) for x, pairs in found.items() if x not in self.unlabelled}


def recognise(tree: listing.Tree) -> Layout | None:
    """The layout of Pascal VOC, Cityscapes or Oxford's pets, or of masks beside their images."""
    if (top := _above(tree, "JPEGImages", "SegmentationClass")) is not None:
        lists = {
            x: f"{top}ImageSets/Segmentation/{x}.txt" for x in ("train", "val", "trainval", "test")
        }
        layout = Layout(f"{top}JPEGImages/*", f"{top}SegmentationClass/*", lists)
        return dataclasses.replace(layout, classes=benchmarks.VOC)
    # Each of its two archives may have been unpacked into a folder of its own.
    if None not in (tops := (_above(tree, "leftImg8bit"), _above(tree, "gtFine"))):
        has_train_ids = any("_labelTrainIds." in name for names in tree.values() for name in names)
        return Layout(
            f"{tops[0]}leftImg8bit/{{split}}/*_leftImg8bit",
            f"{tops[1]}gtFine/{{split}}/*_gtFine_label{'Train' * has_train_ids}Ids",
            unlabelled=("test",),
            classes=benchmarks.CITYSCAPES if has_train_ids else benchmarks.CITYSCAPES_IDS,
        )
    if (top := _above(tree, "images", "annotations/trimaps")) is not None:
        lists = {"train": f"{top}annotations/trainval.txt", "test": f"{top}annotations/test.txt"}
        return Layout(f"{top}images/*", f"{top}annotations/trimaps/*", lists, (), benchmarks.PETS)
    return _beside(tree)


def is_known(tree: listing.Tree) -> bool:
    """Whether a folder holds images and their masks, in any layout that is read."""
    parts = {part for folder in tree for part in folder.split("/")}
    return are_images_and_masks(parts) or _beside(tree) is not None


def are_images_and_masks(folders: Iterable[str]) -> bool:
    names = {re.sub("[ -]", "_", name.lower()) for name in folders}
    return any(map(_IMAGES.search, names)) and any(map(_MASKS.search, names))


def _above(tree: listing.Tree, *folders: str) -> str | None:
    """The start of the paths to some folders that lie side by side, however deep."""
    ends = (x.removesuffix(folders[0]) for x in tree if f"/{x}".endswith(f"/{folders[0]}"))
    tops = sorted(top for top in ends if all(top + folder in tree for folder in folders))
    if len(tops) > 1 and len(folders) > 1:
        raise UsageError(
            f"There are sets in both {tops[0] or './'} and {tops[1]}. Give one as `name`."
        )
    return tops[-1] if tops else None


def _beside(tree: listing.Tree) -> Layout | None:
    files = _pictures(tree)
    stems, names = {posixpath.splitext(x)[0] for x in files}, set(files)
    counts = {("*", f"*{end}"): sum(x + end in stems for x in stems) for end in MASK_ENDINGS}
    counts["*.jpg", "*.png"] = sum({f"{x}.jpg", f"{x}.png"} <= names for x in stems)
    (images, masks), count = max(counts.items(), key=lambda item: item[1])
    if not count or 4 * count < len(files):
        return None
    top = posixpath.join(posixpath.commonpath([posixpath.dirname(x) for x in files]), "")
    below = {x.removeprefix(top).partition("/")[0] for x in files if "/" in x.removeprefix(top)}
    start = (top + "{split}/") * any(map(word_in, below))
    return Layout(start + images, start + masks)


def _pictures(tree: listing.Tree) -> list[str]:
    return sorted(listing.image_paths(tree), key=lambda path: composed(path).split("/"))


def _stars(pattern: str) -> int:
    return pattern.replace("**/*", "*").removesuffix(".*").count("*")


def _matches(pattern: str, files: Sequence[str], root: Path) -> dict[tuple[str, ...], str]:
    """The files that fit a pattern, by their split and the text of each `*`."""
    text = (
        composed(pattern)
        .replace("\\", "/")
        .replace("**/*", "*")
        .removeprefix(f"{root.absolute().as_posix()}/")
        .removeprefix("./")
    )
    stem, extension = posixpath.splitext(text.removesuffix(".*"))
    ending = (
        f"(?i:{re.escape(extension)})"
        if listing.is_image(text)
        else re.escape(extension) + r"\.\w+"
    )
    rule = re.escape(stem).replace(r"\*", "(.+)").replace(r"\{split\}", "(?P<split>[^/]+)", 1)
    expression = re.compile(rule.replace(r"\{split\}", "(?P=split)") + ending)
    found: dict[tuple[str, ...], str] = {}
    for file in files:
        if match := expression.fullmatch(composed(file)):
            place = expression.groupindex.get("split")
            stars = (x for i, x in enumerate(match.groups(), 1) if i != place)
            key = (match.groupdict().get("split", WHOLE), *stars)
            if found.setdefault(key, file) != file:
                raise UsageError(f"{found[key]} and {file} both fit {pattern!r}. Add an extension.")
    if not found:
        raise UsageError(f"No image in {root} fits {pattern!r}. Check `images` and `masks`.")
    return found


def _listed(path: Path, pairs: Mapping[str, tuple[Path, Path]], may_lack_masks: bool) -> Pairs:
    lines = (composed(line).strip() for line in path.read_text("utf-8-sig", "replace").splitlines())
    # The pets' lists go on with numbers.
    names = [x if x in pairs else x.split()[0] for x in lines if x and not x.startswith("#")]
    if may_lack_masks and pairs.keys().isdisjoint(names):
        return []
    if not names:
        raise UsageError(f"{path} is empty.")
    if missing := [name for name in names if name not in pairs]:
        raise UsageError(f"{path} lists {missing[0]!r}, which lacks its image or its mask.")
    return [pairs[name] for name in sorted(set(names))]
