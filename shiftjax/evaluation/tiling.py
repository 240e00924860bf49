"""Segmenting images of any size with a model that is compiled for one."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.images import cut
from shiftjax.ops.arrays import Pair

Segmenter = Callable[[np.ndarray], jax.Array]

# Logits are large, so this many pixels fill a device's share of a batch.
PIXELS_PER_DEVICE = 2**19


def tiles_per_device(tile: Pair, at_most: int) -> int:
    return max(min(PIXELS_PER_DEVICE // (tile[0] * tile[1]), at_most), 1)


def each_logits(
    segment: Segmenter, views: Iterable[np.ndarray], batch_size: int
) -> Iterator[np.ndarray]:
    """Yields the logits of each of these views of one size. All batches have one shape."""
    views = iter(views)
    while group := list(itertools.islice(views, batch_size)):
        batch = np.stack(group + group[-1:] * (batch_size - len(group)))
        logits = np.asarray(segment(batch), np.float32)[: len(group)]
        if np.isnan(logits).any():  # their argmax is always zero, which would look consistent
            raise UsageError("The model's logits are NaN. Check the weights.")
        yield from logits


def tiled_logits(
    segment: Segmenter, images: Iterable[np.ndarray], tile: Pair, batch_size: int
) -> Iterator[np.ndarray]:
    """Yields each image's logits, averaged over tiles that overlap by at least a third."""
    images, ahead = itertools.tee(images)
    tiles = (cut(image, corner, tile) for image in ahead for corner in _corners(image, tile))
    outputs = each_logits(segment, tiles, batch_size)
    for image in images:
        total, count = None, np.zeros((*image.shape[:2], 1), np.float32)
        for top, left in _corners(image, tile):
            logits = next(outputs)[: image.shape[0], : image.shape[1]]
            if total is None:
                total = np.zeros((*image.shape[:2], logits.shape[2]), np.float32)
            place = np.s_[top : top + tile[0], left : left + tile[1]]
            total[place] += logits
            count[place] += 1
        yield total / count  # type: ignore[operator]


def classes_at(logits: np.ndarray, size: Pair) -> np.ndarray:
    """The likeliest class of each pixel, after the logits are resized bilinearly to `size`."""
    if logits.shape[:2] == size:
        return np.argmax(logits, axis=-1)
    # One class at a time: 150 classes of a large photo would take gigabytes.
    best, classes = np.full(size, -np.inf, np.float32), np.zeros(size, np.int32)
    for index, plane in enumerate(np.moveaxis(logits, -1, 0)):
        resized = np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR))
        classes[resized > best] = index
        best = np.maximum(best, resized)
    return classes


def _corners(image: np.ndarray, tile: Pair) -> Iterable[Pair]:
    rows, columns = (
        [*range(0, length - side, max(2 * side // 3, 1)), max(length - side, 0)]
        for length, side in zip(image.shape[:2], tile, strict=True)
    )
    return itertools.product(rows, columns)
