"""The splits of a segmentation set: the bundled scenes, ADE20K or any folder."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from shiftjax.data import fashion_mnist, listing
from shiftjax.data.segmentation import folders, labels, scenes, survey
from shiftjax.data.segmentation.layouts import Pairs
from shiftjax.data.source import BUNDLED, Source, fingerprint
from shiftjax.data.splits import name_of, slice_of
from shiftjax.data.training_files import say
from shiftjax.errors import UsageError, unknown
from shiftjax.images import read_image
from shiftjax.ops.arrays import Pair

ADE20K = "ade20k"

_ADE_FOLDER, _ADE_CLASSES = "ADEChallengeData2016", "objectInfo150.txt"

T = TypeVar("T")


class Record(NamedTuple):
    """An example's height and width, the means to read its photo and its classes, and its file."""

    size: Pair
    read_image: Callable[[], Image.Image]
    read_classes: Callable[[], np.ndarray]
    path: Path | None = None

    def image(self) -> Path | Image.Image:
        """What a preprocessing is given, which decides how a file is read."""
        return self.path or self.read_image()


def open_sources(
    name: str, splits: Sequence[str], data_dir: str | None, labelling: labels.Labelling
) -> list[Source]:
    """Opens splits together, so that they agree on what the labels mean, and checks every mask.

    A fingerprint changes with the names of the files and with the labels that each mask holds.
    """
    if name == BUNDLED:
        _refuse_labelling(name, labelling)
        return [_bundled(split) for split in splits]
    root = _root(name, data_dir)
    if name == ADE20K or root.name == _ADE_FOLDER or (root / _ADE_CLASSES).is_file():
        _refuse_labelling("ADE20K", labelling)
        names = _ade_class_names(root / _ADE_CLASSES)
        own: dict[str, Any] = {"num_classes": 150, "ignore_label": 0, "first_label": 1}
        labelling = dataclasses.replace(labelling, class_names=names, **own)

    if (folder := folders.open_folder(root, labelling.images, labelling.masks)) is None:
        raise UsageError(
            f"{root} needs the folders images and masks, as in images/train or train/images. Or "
            "name its files by two patterns, as in `images`='photos/{split}/*.jpg' and "
            "`masks`='truth/{split}/*.png'."
        )
    find = functools.partial(folder.find, among=list(map(name_of, splits)))
    found = [_sliced(split, find) for split in splits]
    _check_apart(found)
    surveys = survey.survey([pair for _, pairs in found for pair in pairs], labelling)
    census = {mask: x.labels for (_, mask), x in surveys.items()}
    known = folder.classes and labels.as_benchmark(labelling, census, folder.classes)
    reading = known or labels.interpret(labelling, census)
    counts = " and ".join(f"{len(pairs)} {split}" for split, pairs in found)
    turned = sum(x.orientation != 1 for x in surveys.values())
    remark = f". {turned} mask(s) are turned upright with their photos" * (turned > 0)
    pixels = sum(math.prod(x.mask_size) for x in surveys.values())
    if missing := pixels - sum(sum(x.labels.values()) for x in surveys.values()):
        remark += f". The masks call {missing / pixels:.1%} of pixels missing, which are ignored"
    say([f"Found {counts} images in {root}: {reading.summary}{remark}"])

    def record(image: Path, mask: Path) -> Record:
        return Record(
            surveys[image, mask].size,
            lambda: read_image(image),
            lambda: surveys[image, mask].read_classes(mask, labelling, reading.to_classes),
            image,
        )

    channels, sources = 1 if all(x.is_grey for x in surveys.values()) else 3, []
    for split, pairs in found:
        occurring = np.array([label for pair in pairs for label in surveys[pair].labels], int)
        if (reading.to_classes(occurring) == labels.IGNORED).all():
            raise UsageError(f"Every pixel of the split {split!r} of {root} is ignored.")
        records = [record(*pair) for pair in pairs]
        names = [image.relative_to(root).as_posix() for image, _ in pairs]
        lines = (f"{name} {surveys[pair].mark}" for name, pair in zip(names, pairs, strict=True))
        mark = fingerprint(len(pairs), lines)
        sources.append(
            Source(records, reading.class_names, channels, split, mark, names, str(root), True)
        )
    return sources


def open_images(
    name: str, split: str, data_dir: str | None, labelling: labels.Labelling
) -> Source | None:
    """Opens a split whose masks are not to be read, or returns None if the data has no masks."""
    if name == BUNDLED:
        return _bundled(split)
    try:
        root = _root(name, data_dir)
    except UsageError:
        return None
    if (folder := folders.open_folder(root, labelling.images, labelling.masks)) is None:
        return None
    found, pairs = _sliced(split, functools.partial(folder.find, among=[name_of(split)]))
    unread: Any = None
    records = [Record(unread, functools.partial(read_image, x), unread, x) for x, _ in pairs]
    names = [image.relative_to(root).as_posix() for image, _ in pairs]
    return Source(records, (), 3, found, paths=names, root=str(root), is_beside_training=True)


def _check_apart(found: Sequence[tuple[str, Pairs]]) -> None:
    """Raises if two splits share an image, unless they were asked for by one name."""
    for (first, pairs), (second, others) in itertools.combinations(found, 2):
        if name_of(first) != name_of(second) and (shared := set(pairs) & set(others)):
            raise UsageError(
                f"The splits {first!r} and {second!r} would share {min(shared)[0]}. Name a folder "
                "for each in `splits`."
            )


def _bundled(split: str) -> Source:
    def find(name: str) -> tuple[str, list[Record]]:
        if name not in scenes.COUNTS:
            raise unknown("split", name, scenes.COUNTS)
        compose = functools.partial(scenes.compose, *fashion_mnist.read_split(name))

        def record(i: int) -> Record:
            return Record((scenes.SIDE, scenes.SIDE), lambda: compose(i)[0], lambda: compose(i)[1])

        return name, [record(i) for i in range(scenes.COUNTS[name])]

    found, records = _sliced(split, find)
    mark = f"{BUNDLED} scenes {found}, {len(records)} examples"
    return Source(records, scenes.CLASS_NAMES, 1, found, mark)


def _refuse_labelling(name: str, labelling: labels.Labelling) -> None:
    for key in labels.SETTINGS:
        is_set = getattr(labelling, key) != getattr(labels.Labelling, key)
        if is_set and key not in ("mask_orientation", "nodata_is_label"):  # stored runs get these
            raise UsageError(f"{name} has its own labels. Leave out `{key}`.")


def _root(name: str, data_dir: str | None) -> Path:
    if listing.is_remote(listing.absolute(name, data_dir)):
        raise UsageError(
            "Segmentation reads its folder from a disk. Copy it out of the bucket, or mount that "
            "with gcsfuse."
        )
    base = Path(data_dir or ".").expanduser()
    if name == ADE20K:
        places = [base / _ADE_FOLDER, base / ADE20K / _ADE_FOLDER, *([base] if data_dir else [])]
        if root := next((path for path in places if (path / "annotations").is_dir()), None):
            return root
        raise UsageError(
            f"Found no {_ADE_FOLDER} in {base.resolve()}. Unpack ADE20K's scene parsing benchmark, "
            "and set `data_dir` to where it is."
        )
    if (root := base / Path(name).expanduser()).is_dir():
        return root
    raise UsageError(
        f"{unknown('data set', name, [BUNDLED, ADE20K])} Nor is there a folder {root.resolve()}."
    )


def _ade_class_names(path: Path) -> list[str] | None:
    """Reads the benchmark's table, whose rows start with a label and end with its name."""
    if not path.is_file():
        return None
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    rows = [row for line in lines if (row := line.split(maxsplit=4)) and row[0].isdecimal()]
    if [(int(row[0]), len(row)) for row in rows] != [(label, 5) for label in range(1, 151)]:
        raise UsageError(
            f"{path} does not list the labels 1 to 150. Unpack it again, or remove it."
        )
    return [row[4].strip() for row in rows]


def _sliced(split: str, find: Callable[[str], tuple[str, list[T]]]) -> tuple[str, list[T]]:
    found, items = find(name := name_of(split))
    return found + split.removeprefix(name), items[slice_of(split, len(items))]
