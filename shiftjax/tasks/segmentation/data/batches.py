"""A segmenter's batches: the host decodes, crops and draws, and the devices do the rest."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import FrozenConfigDict

from shiftjax.data import pixels
from shiftjax.data.augment import colours, geometry
from shiftjax.data.augment.canvas import Canvas, Sent
from shiftjax.data.pipeline import loader
from shiftjax.data.pipeline.machine import Cache
from shiftjax.data.source import Row, Source
from shiftjax.images import Decoded
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks.segmentation.data.labels import IGNORED

# As in the published recipe, a crop that one class dominates is drawn again.
_DOMINANT_SHARE, _DRAWS = 0.75, 10
# Brightness, contrast and saturation, in turn.
_ENHANCEMENTS = (colours.black, colours.mean_grey, colours.grey)


class TrainingScenes:
    """A source's examples for training: `batches` on the host, and `finish` on the devices.

    `augment` is that section of a config, whose crop may have been left to be settled as
    `crop_size`. `margin` pixels round each crop are left for later shifts. Beyond an image's edge
    pixels are ignored.
    """

    def __init__(
        self,
        source: Source,
        preprocessing: DensePreprocessing,
        augment: FrozenConfigDict,
        crop_size: Pair | None = None,
        margin: int = 0,
    ) -> None:
        self._records, self._preprocessing, self._augment = source.records, preprocessing, augment
        height, width = crop_size or augment.crop_size
        self._size = height + 2 * margin, width + 2 * margin
        self._reach = augment.max_shift - margin  # how far a crop may go over an edge needlessly
        self._recolours = bool(augment.colour and not preprocessing.raw)
        sizes = np.array([record.size for record in source.records])
        self._label_type = np.min_scalar_type(-len(source.class_names))
        # Pillow keeps up to four bytes a pixel, and a raw image four a value.
        depth = 4 * (len(preprocessing.mean) if preprocessing.raw else 1)
        self._bytes = sizes.prod(axis=1).mean() * (depth + self._label_type.itemsize)
        dtype = pixels.sent_type(source, preprocessing)
        self._canvas = Canvas.of(sizes.max(axis=0).tolist(), self._size, dtype, preprocessing)

    def batches(self, *, workers: int | None = None, **options: Any) -> loader.Batches:
        """Returns `loader.training_batches` of the examples with their draws."""
        cache = Cache(len(self._records), self._bytes, workers or 1)
        indices, example_at = range(len(self._records)), functools.partial(self._example_at, cache)
        return loader.training_batches(
            indices, example_at, workers=workers, is_kept=cache.keeps, **options
        )

    def shapes(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        """The shape and the type of each array of an example."""
        return self._canvas.shapes() | {
            "label": (self._canvas.size, self._label_type),
            "factors": ((len(_ENHANCEMENTS) * self._recolours,), np.float32),
            "flip": ((), np.bool),
        }

    def finish(self, batch: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """Enlarges a batch, recolours and normalises its images, and shifts and flips it."""
        size, (corners, extents) = self._size, batch["place"].swapaxes(0, 1)
        images = self._canvas.enlarged(batch["image"], self._canvas.taps(batch, size))
        for plain, factors in zip(_ENHANCEMENTS, batch["factors"].T, strict=False):
            images = colours.enhance(images, plain(images, extents), factors)
        labels = geometry.nearest(batch["label"][..., None], batch["window"], size)
        cut = functools.partial(geometry.cut, extents=extents, flips=batch["flip"])
        return {
            "image": cut(colours.normalise(images, self._preprocessing), corners, size),
            "label": cut(labels, corners, size, fill=IGNORED)[..., 0].astype(np.int32),
        }

    def _example_at(self, cache: Cache, index: int, rng: np.random.Generator) -> Row:
        augment, (image, classes) = self._augment, cache.get(index, self._decoded)
        factor, usual = rng.uniform(*augment.scale), self._preprocessing.scaled_size(classes.shape)
        scaled = np.maximum(np.round(factor * np.array(usual)), 1).astype(int)
        slack, reach = scaled - self._size, self._reach
        for _ in range(_DRAWS):
            corner = rng.integers(np.minimum(slack, 0) - reach, np.maximum(slack, 0) + reach + 1)
            start = np.clip(corner, 0, scaled - 1)
            stop = np.clip(corner + self._size, start + 1, scaled)
            seen = _nearest(classes, start, stop, scaled)
            counts = np.bincount(seen[seen != IGNORED], minlength=1)
            if counts.max() < _DOMINANT_SHARE * counts.sum():
                break

        sent, labels = self._sent(image, classes, start, stop, scaled)
        count, colour = len(_ENHANCEMENTS) * self._recolours, augment.colour
        return self._canvas.row(sent, corner - start, stop - start) | {
            "label": self._canvas.padded(labels),
            "factors": (1 + rng.uniform(-colour, colour, count)).astype(np.float32),
            "flip": augment.flip and rng.random() < 0.5,
        }

    def _sent(
        self, image: Decoded, classes: np.ndarray, start: Any, stop: Any, scaled: Any
    ) -> tuple[Sent, np.ndarray]:
        """The pixels and the labels for the part from `start` to `stop` of the scaled example."""
        stored, spare = np.array(classes.shape), geometry.TAPS["bicubic"] // 2
        (top, left) = first = np.maximum(start * stored // scaled - spare, 0)
        (bottom, right) = last = np.minimum(-(-stop * stored // scaled) + spare, stored)
        if (scaled >= stored).all() and self._canvas.holds(last - first):
            part = image.crop((left, top, right, bottom))
            sent = Sent.of(part, stored, scaled, start * stored - first * scaled)
            return sent, classes[top:bottom, left:right]
        # Only the part inside the crop is scaled, since a photo may be a hundred times its size.
        (top, left), (bottom, right) = start * stored / scaled, stop * stored / scaled
        size = tuple((stop - start).tolist())
        sent = self._canvas.reduced(image, size, (left, top, right, bottom))
        return sent, _nearest(classes, start, stop, scaled, sent.pixels.shape[:2])

    def _decoded(self, index: int) -> tuple[Decoded, np.ndarray]:
        record = self._records[index]
        self._canvas.check_range(image := self._preprocessing.decoded(record.image()), record.path)
        return image, record.read_classes().astype(self._label_type)


def _nearest(
    classes: np.ndarray, start: Any, stop: Any, scaled: Any, size: Any = None
) -> np.ndarray:
    """The labels from `start` to `stop` of a scaled mask, sampled at `size` places if given."""
    counts = stop - start if size is None else size
    rows, columns = (
        (2 * count * a + (2 * np.arange(count) + 1) * (b - a)) * stored // (2 * count * n)
        for a, b, n, stored, count in zip(start, stop, scaled, classes.shape, counts, strict=True)
    )
    return classes[rows][:, columns]
