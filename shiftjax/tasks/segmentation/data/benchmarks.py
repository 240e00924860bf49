"""What the labels of the usual benchmarks mean."""

import re
from collections.abc import Collection
from typing import NamedTuple

from shiftjax.preprocessing import Labels


class Benchmark(NamedTuple):
    """A benchmark's `title`, the `names` of its classes and their `labels`.

    Attributes:
        masks: An expression that the paths of its masks hold, within the data's folder.
        is_certain: Whether those leave no doubt, however few of its labels occur.
    """

    title: str
    names: tuple[str, ...]
    labels: Labels
    masks: str
    is_certain: bool = False


# Other sets borrow its folders, but not its years.
VOC = Benchmark(
    "Pascal VOC",
    (
        *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
        *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
        *("sheep", "sofa", "train", "tvmonitor"),
    ),
    Labels(tuple(range(21)), (255,)),
    r"VOC20(07|1[012])/SegmentationClass|SegmentationClass\w*/20(0[789]|1[012])_\d+\.",
)
CITYSCAPES = Benchmark(
    "Cityscapes",
    (
        *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic light"),
        *("traffic sign", "vegetation", "terrain", "sky", "person", "rider", "car", "truck"),
        *("bus", "train", "motorcycle", "bicycle"),
    ),
    Labels(tuple(range(19)), (255,)),
    r"_gt(Fine|Coarse)_labelTrainIds\.",
)
# The archive holds 34 labels, of which the benchmark scores 19.
_SCORED = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)
CITYSCAPES_IDS = CITYSCAPES._replace(
    labels=Labels(_SCORED, tuple(x for x in (*range(34), 255) if x not in _SCORED)),
    masks=r"_gt(Fine|Coarse)_labelIds\.",
    is_certain=True,
)
PETS = Benchmark(
    "Oxford-IIIT Pet", ("pet", "background", "border"), Labels((1, 2, 3), (255,)), "trimaps/"
)
ADE20K = Benchmark(
    "ADE20K",
    tuple(map(str, range(150))),
    Labels(tuple(range(1, 151)), (0,)),
    r"annotations/(training|validation)/ADE_(train|val)_\d+\.png",
)


def named_by(masks: Collection[str]) -> Benchmark | None:
    """The benchmark whose masks have these paths."""
    known = (VOC, CITYSCAPES, CITYSCAPES_IDS, PETS, ADE20K)
    return next((x for x in known if all(re.search(x.masks, path) for path in masks)), None)
