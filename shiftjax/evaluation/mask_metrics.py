"""Accuracy and shift consistency of any segmenter."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shiftjax.evaluation.shifts import Pool, draw_shifts
from shiftjax.images import cut
from shiftjax.inference.tiling import Segmenter, each_logits
from shiftjax.ops.arrays import Pair


class Accuracy(NamedTuple):
    """Percentages. A class neither present nor predicted has no IoU, and no part in the mean."""

    miou: float
    pixel_accuracy: float
    class_iou: list[float | None]


def confusion_matrix(truth: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Counts pixels by true class, then by predicted class. A negative truth is ignored."""
    counted = truth >= 0
    cells = truth[counted].astype(np.int64) * num_classes + predicted[counted]
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


def accuracy(confusion: np.ndarray) -> Accuracy:
    """Reads the figures off the confusion matrix of a whole set."""
    hits, unions = overlaps(confusion)
    ious = [
        float(100 * x / union) if union else None for x, union in zip(hits, unions, strict=True)
    ]
    return Accuracy(mean_iou(hits, unions), float(100 * hits.sum() / confusion.sum()), ious)


def overlaps(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's intersection and union, in pixels. Both add up over images."""
    hits = np.diagonal(confusion)
    return hits, confusion.sum(axis=0) + confusion.sum(axis=1) - hits


def mean_iou(hits: np.ndarray, unions: np.ndarray) -> float:
    return float(np.mean(100 * hits[unions > 0] / unions[unions > 0]))


def consistency(
    segment: Segmenter,
    images: Iterable[np.ndarray],
    *,
    size: Pair,
    boundary: str,
    max_shift: int,
    seed: int,
    batch_size: int,
    indices: Iterable[int] | None = None,
    pool: Pool = np.asarray,
) -> float:
    """The percentage of an image's pixels that two shifted views label alike, averaged over images.

    Only pixels of the image that both views see are counted.

    Args:
        segment: From a batch of normalised images to logits.
        images: Normalised images of any size. Each is viewed about its centre.
        size: The height and width of a view.
        boundary: `"circular"` rolls the central view, and gives mASCC. `"open"` moves the view over
            the image, and gives mASSC.
        max_shift: Shifts are drawn evenly from minus this to this, along each axis.
        seed: With an example's index, it decides the shifts.
        batch_size: The views in each call of `segment`.
        indices: Each image's index, if `images` are only a part of the set.
        pool: Adds the sums of the processes that have the other parts.
    """

    def with_shifts() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for index, image in (
            enumerate(images) if indices is None else zip(indices, images, strict=True)
        ):
            yield image, draw_shifts(np.array([index]), max_shift=max_shift, seed=seed)[:, 0]

    examples, ahead = itertools.tee(with_shifts())
    views = (view(image, shift, size, boundary) for image, shifts in ahead for shift in shifts)
    outputs, shares = each_logits(segment, views, batch_size), []
    for image, shifts in examples:
        _, first, second = common_pixels(
            image, [np.argmax(next(outputs), axis=-1) for _ in shifts], shifts, boundary
        )
        shares += [np.mean(first == second)] if first.size else []
    total, count = pool(np.array([np.sum(shares), len(shares)]))
    return 100 * float(total / count)


def view(x: np.ndarray, shift: np.ndarray, size: Pair, boundary: str, fill: Any = 0) -> np.ndarray:
    """Moves a view over the middle of one image if `boundary` is open, and otherwise rolls it."""
    corner = np.subtract(x.shape[:2], size) // 2
    if boundary == "open":
        return cut(x, corner + shift, size, fill)
    return np.roll(cut(x, corner, size, fill), -shift, axis=(0, 1))


def view_size(tile: Pair, stride: int, margin: int) -> Pair:
    """The largest size that a model's stride divides, within a tile less its margins."""
    rows, columns = ((n - 2 * margin) // stride * stride for n in tile)
    return rows, columns


def common_pixels(
    image: np.ndarray, outputs: Sequence[np.ndarray], shifts: np.ndarray, boundary: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the flat indices of the pixels that two views see, and each view's outputs there."""
    # The pixels' numbers go through the same views, and tell which are which. Zero is outside.
    numbers = 1 + np.arange(image.shape[0] * image.shape[1]).reshape(image.shape[:2])
    size = outputs[0].shape[0], outputs[0].shape[1]
    seen = [view(numbers, shift, size, boundary) for shift in shifts]
    pixels, *places = np.intersect1d(seen[0], seen[1], return_indices=True)
    first, second = (
        x.reshape(-1, *x.shape[2:])[place[pixels > 0]]
        for x, place in zip(outputs, places, strict=True)
    )
    return pixels[pixels > 0] - 1, first, second
