"""Segmenting images of any size with a model that is compiled for one."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shiftjax.evaluation.measures import Function
from shiftjax.images import cut
from shiftjax.inference.batches import each_logits
from shiftjax.ops.arrays import Pair
from shiftjax.ops.crops import SMALLEST_SIDE, select_point

# Logits are large, so this many pixels fill a device's share of a batch.
PIXELS_PER_DEVICE = 2**19
USUAL_OVERLAP = 1 / 3


def tiles_per_device(tile: Pair, at_most: int) -> int:
    return max(min(PIXELS_PER_DEVICE // (tile[0] * tile[1]), at_most), 1)


def tiled_logits(
    segment: Function,
    images: Iterable[np.ndarray],
    tile: Pair,
    batch_size: int,
    *,
    follow: bool = False,
) -> Iterator[np.ndarray]:
    """Yields each image's logits, blended from tiles that overlap by at least a third.

    With `follow`, their lattice is laid from each normalised image's `scene_point`.
    """
    points = ((x, scene_point(x) if follow else None) for x in images)
    overlap = USUAL_OVERLAP, USUAL_OVERLAP
    lattices = ((x, Lattice.over(x.shape[:2], tile, overlap, point)) for x, point in points)
    return blended_logits(segment, lattices, batch_size)


def blended_logits(
    segment: Function, scenes: Iterable[tuple[np.ndarray, "Lattice"]], batch_size: int
) -> Iterator[np.ndarray]:
    """Yields the logits of each image, given the lattice of its tiles."""
    scenes, ahead = itertools.tee(scenes)
    tiles = (cut(x, corner, lattice.tile) for x, lattice in ahead for corner, _ in lattice.tiles())
    outputs = each_logits(segment, tiles, batch_size)
    for image, lattice in scenes:
        total = None
        for (top, left), weights in lattice.tiles():
            rows, columns = weights.shape
            logits = next(outputs)[:rows, :columns]
            if total is None:
                total = np.zeros((*image.shape[:2], logits.shape[2]), np.float32)
            total[top : top + rows, left : left + columns] += weights[..., None] * logits
        assert total is not None
        yield total


def scene_point(image: np.ndarray) -> np.ndarray | None:
    """The pixel that the crop frame lays the tiles from, unless the image is too small for one."""
    return select_point(image[None])[0][0] if min(image.shape[:2]) >= SMALLEST_SIDE else None


class Lattice(NamedTuple):
    """Where the tiles lie: for each axis, every tile's start and the weights of its lines."""

    tile: Pair
    rows: list[tuple[int, np.ndarray]]
    columns: list[tuple[int, np.ndarray]]

    @classmethod
    def over(
        cls, size: Any, tile: Pair, overlap: tuple[float, float], point: np.ndarray | None
    ) -> "Lattice":
        """Lays tiles from the image's corner, or so that one starts at a `point`."""
        starts = (None, None) if point is None else point.tolist()
        rows, columns = (_lines(*axis) for axis in zip(size, tile, starts, overlap, strict=True))
        return cls(tile, rows, columns)

    def tiles(self) -> Iterator[tuple[Pair, np.ndarray]]:
        """Yields each tile's corner and its pixels' weights, which over all tiles add up to one."""
        for (top, down), (left, across) in itertools.product(self.rows, self.columns):
            yield (top, left), np.outer(down, across)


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


def _lines(length: int, side: int, point: int | None, overlap: float) -> list[tuple[int, Any]]:
    """The start and the weights of each tile along one axis."""
    if length <= side:
        return [(0, np.ones(length, np.float32))]
    step, last = max(int(side * (1 - overlap) + 1e-9), 1), length - side
    if point is None:
        corners = [*range(0, last, step), last]
    else:
        corners = list(range(-(-point % step), last + step, step))
    # A Hann window. Under even weights a tile's edge, where it knows least, would show as a seam.
    window = np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 2
    # A tile that reaches over the border runs flush with it, on real pixels. It keeps its window's
    # place, and so leaves the pixels beyond that to the whole tiles.
    starts = np.clip(corners, 0, last).tolist()
    weights = [
        cut(window[:, None], (x - y, 0), (side, 1))[:, 0]
        for x, y in zip(starts, corners, strict=True)
    ]
    total = np.zeros(length)
    for start, own in zip(starts, weights, strict=True):
        total[start : start + side] += own
    return [
        (start, (own / total[start : start + side]).astype(np.float32))
        for start, own in zip(starts, weights, strict=True)
    ]
