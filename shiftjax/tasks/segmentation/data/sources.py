"""The splits of a segmentation set: the bundled scenes, ADE20K or any folder."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image

from shiftjax.data import fashion_mnist, listing
from shiftjax.data.segmentation import scenes
from shiftjax.data.source import BUNDLED, Source, fingerprint
from shiftjax.data.splits import name_of, slice_of
from shiftjax.errors import UsageError, unknown
from shiftjax.log import say
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Labels
from shiftjax.tasks.segmentation.data import benchmarks, labels, pairs
from shiftjax.tasks.segmentation.data.labels import IGNORED, MEANINGS, SETTINGS, Labelling
from shiftjax.tasks.segmentation.data.survey import survey
from shiftjax.weights.description import Metadata

ADE20K = "ade20k"

_ADE_FOLDER, _ADE_CLASSES = "ADEChallengeData2016", "objectInfo150.txt"


class Record(NamedTuple):
    """An example's height and width, the means to get its image and its classes, and its file.

    The image of a file is its path, since the preprocessing decides how that is read.
    """

    size: Pair
    image: Callable[[], Path | Image.Image]
    read_classes: Callable[[], np.ndarray]
    path: Path | None = None


@dataclasses.dataclass(frozen=True)
class MaskSource(Source):
    """A split with what its `labels` mean, which a model that is trained on it records."""

    is_beside_training: bool = True
    labels: Labels | None = None


def open_sources(
    name: str,
    splits: Sequence[str],
    data_dir: str | None,
    labelling: Labelling,
    model: Metadata | None = None,
) -> list[MaskSource]:
    """Opens splits together, so that they agree on what the labels mean, and checks every mask.

    The labels mean what they did to the `model`, if that has a record of them. A fingerprint
    changes with the names of the files and with the labels that each mask holds.
    """
    if name == BUNDLED:
        _refuse_labelling(name, labelling, *SETTINGS)
        return [_bundled(split) for split in splits]
    root = _root(name, data_dir)
    if (found := pairs.find(root, splits, labelling)) is None:
        raise UsageError(
            f"{root} needs the folders images and masks, as in images/train or train/images. Or "
            "name its files by two patterns, as in `images`='photos/{split}/*.jpg' and "
            "`masks`='truth/{split}/*.png'."
        )
    benchmark, known = found.benchmark, (model and model.labels) or Labels()
    if not labelling.masks and (name == ADE20K or (root / _ADE_CLASSES).is_file()):
        benchmark = _ade20k(root / _ADE_CLASSES, labelling)

    used = [pair for _, chosen in found.chosen for pair in chosen]
    for examined in (used, found.every):  # other splits may tell if a model's white is a class
        surveys, manner = survey(examined, labelling, known)
        census = {mask: x.labels for (_, mask), x in surveys.items()}
        white = labels.white_of(labels.labels_in(census))
        if not (model and white) or white in known.values:
            break
    if model and model.labels:
        reading = labels.as_trained(labelling, census, benchmark, model)
    else:
        reading = labels.interpret(labelling, census, benchmark)
    classes, decided, summary = tuple(reading.class_names), reading.labels, reading.summary
    meant = dataclasses.replace(manner, values=decided.values, ignored=decided.ignored)

    def source(split: str, chosen: pairs.Pairs) -> MaskSource:
        own = [surveys[pair] for pair in chosen]
        occurring = np.array([label for x in own for label in x.labels], int)
        if (labels.to_classes(meant, occurring) == IGNORED).all():
            raise UsageError(f"Every pixel of the split {split!r} of {root} is ignored.")
        records = [
            Record(x.size, partial(Path, path), partial(x.read_classes, mask, meant), path)
            for (path, mask), x in zip(chosen, own, strict=True)
        ]
        names = [image.relative_to(root).as_posix() for image, _ in chosen]
        mark = fingerprint(len(own), (f"{y} {x.mark}" for y, x in zip(names, own, strict=True)))
        return MaskSource(records, classes, channels, split, mark, names, str(root), labels=meant)

    channels = 1 if all(x.is_grey for x in surveys.values()) else 3
    sources = [source(*x) for x in found.chosen]
    counts = " and ".join(f"{len(x.records)} {x.split}" for x in sources)
    turned = sum(x.orientation != 1 for x in surveys.values())
    remark = f". {turned} mask(s) are turned upright with their photos" * (turned > 0)
    pixels = sum(math.prod(x.mask_size) for x in surveys.values())
    if missing := pixels - sum(sum(x.labels.values()) for x in surveys.values()):
        remark += f". The masks call {missing / pixels:.1%} of pixels missing, which are ignored"
    say(f"Found {counts} images in {root}: {summary}{remark}", *found.remarks)
    return sources


def open_images(
    name: str, split: str | None, data_dir: str | None, labelling: Labelling
) -> Source | None:
    """Opens a split whose masks are not to be read, or returns None if the data has no masks."""
    if name == BUNDLED:
        return _bundled(split or "test")
    try:
        root = _root(name, data_dir)
    except UsageError:
        return None
    if (found := pairs.find(root, [split] if split else [], labelling)) is None:
        return None
    ((split, chosen),), unread = found.chosen, cast("Any", None)
    records = [Record(unread, partial(Path, x), unread, x) for x, _ in chosen]
    names = [image.relative_to(root).as_posix() for image, _ in chosen]
    return MaskSource(records, (), 3, split, paths=names, root=str(root))


def _bundled(split: str) -> MaskSource:
    if (name := name_of(split)) not in scenes.COUNTS:
        raise unknown("split", name, scenes.COUNTS)
    compose, count = partial(scenes.compose, *fashion_mnist.read_split(name)), scenes.COUNTS[name]

    def record(i: int) -> Record:
        return Record((scenes.SIDE, scenes.SIDE), lambda: compose(i)[0], lambda: compose(i)[1])

    records = list(map(record, range(count)[slice_of(split, count)]))
    mark, names = f"{BUNDLED} scenes {split}, {len(records)} examples", scenes.CLASS_NAMES
    return MaskSource(records, names, 1, split, mark, labels=Labels(tuple(range(len(names)))))


def _refuse_labelling(name: str, labelling: Labelling, *keys: str) -> None:
    for key in labelling.has(*keys):
        if key in labelling.given or not labelling.is_stored:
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


def _ade20k(path: Path, labelling: Labelling) -> benchmarks.Benchmark:
    """Names its classes by its table, whose rows start with a label and end with its name."""
    if labelling.count not in (None, 150) and not labelling.is_stored:
        raise UsageError(f"ADE20K has 150 classes, and `num_classes` is {labelling.count}.")
    _refuse_labelling("ADE20K", labelling, *MEANINGS)
    known = benchmarks.ADE20K._replace(is_certain=True)
    if not path.is_file():
        return known
    lines = listing.read_text(str(path), labelling.encoding).splitlines()
    rows = [row for line in lines if (row := line.split(maxsplit=4)) and row[0].isdecimal()]
    if [(int(row[0]), len(row)) for row in rows] != [(label, 5) for label in range(1, 151)]:
        raise UsageError(
            f"{path} does not list the labels 1 to 150. Unpack it again, or remove it."
        )
    return known._replace(names=tuple(row[4].strip() for row in rows))
