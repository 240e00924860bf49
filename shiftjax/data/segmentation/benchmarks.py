"""What the labels of the usual benchmarks mean."""

import re
from collections.abc import Collection
from typing import NamedTuple


class Classes(NamedTuple):
    """A benchmark's classes.

    Attributes:
        title: Its name.
        names: The name of each class.
        labels: The label of each class.
        others: The labels that are ignored.
        folder: A pattern that its path must hold, if other sets borrow its layout.
        is_certain: Whether its files' names leave no doubt, however few of its labels occur.
    """

    title: str
    names: tuple[str, ...]
    labels: tuple[int, ...]
    others: tuple[int, ...] = (255,)
    folder: str = ""
    is_certain: bool = False

    def fit(self, found: Collection[int], count: int | None, path: str) -> bool:
        """Whether a set with these labels is the benchmark, and does not only look like it."""
        is_like = set(found) <= {*self.labels, *self.others} and bool(re.search(self.folder, path))
        has_most = 2 * len(set(found) & set(self.labels)) > len(self.labels)
        return is_like and (
            count == len(self.names) or (count is None and (has_most or self.is_certain))
        )


VOC = Classes(
    "Pascal VOC",
    (
        *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
        *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
        *("sheep", "sofa", "train", "tvmonitor"),
    ),
    tuple(range(21)),
    folder=r"VOC20(07|1[012])",
)
CITYSCAPES = Classes(
    "Cityscapes",
    (
        *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic light"),
        *("traffic sign", "vegetation", "terrain", "sky", "person", "rider", "car", "truck"),
        *("bus", "train", "motorcycle", "bicycle"),
    ),
    tuple(range(19)),
)
# The archive holds 34 labels, of which the benchmark scores 19.
CITYSCAPES_IDS = CITYSCAPES._replace(
    labels=(7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33),
    others=(*range(7), 9, 10, 14, 15, 16, 18, 29, 30, 255),
    is_certain=True,
)
PETS = Classes("Oxford-IIIT Pet", ("pet", "background", "border"), (1, 2, 3))
