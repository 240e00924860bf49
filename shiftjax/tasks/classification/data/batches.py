"""A classifier's batches: the host decodes, crops and draws, and the devices do the rest."""

import functools
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from ml_collections import FrozenConfigDict

from shiftjax.data import pixels
from shiftjax.data.augment import colours, geometry, rand_augment, random_crop
from shiftjax.data.augment.canvas import Canvas, Sent
from shiftjax.data.pipeline import loader, machine
from shiftjax.data.pipeline.loader import ONLY_HOST, Batches, Host
from shiftjax.data.pipeline.machine import Cache
from shiftjax.data.source import Row, Source
from shiftjax.images import Decoded
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.classification.data.reader import SKIPPED, Reader, warning_of_skipped

# In a set that no machine keeps, each crop decides how far its JPEG is reduced while it is decoded.
# In any other the smallest crop decides for all, so that keeping the set changes no pixel.
_VAST_BYTES = 64 * 2**30


class TrainingImages:
    """A source's images for training: `batches` on the host, and `finish` on the devices.

    `augment` is that section of a config. `margin` pixels round each image are left for later
    shifts. With `skip_unreadable`, another example stands in for one that cannot be decoded.
    """

    def __init__(
        self,
        source: Source,
        preprocessing: Preprocessing,
        augment: FrozenConfigDict,
        skip_unreadable: bool = False,
        margin: int = 0,
    ) -> None:
        self._preprocessing, self._margin = preprocessing, margin
        self._augment = SimpleNamespace(**augment)  # a config is slow to read for every example
        self._reader = Reader(source, preprocessing, skip_unreadable)
        self._size = _with_margin(preprocessing.size, margin)
        self._decode_side = preprocessing.decode_side
        if area := augment.crop_area:
            self._decode_side = random_crop.decode_side(area, max(self._size))
        self._stored = self._reader.stored(self._decode_side, self._size)
        self._is_vast = bool(area) and self._stored.bytes * len(self._reader) > _VAST_BYTES
        dtype = pixels.sent_type(source, preprocessing)
        enlarges = bool(area or preprocessing.enlarge)
        self._canvas = Canvas.of(self._stored.size, self._size, dtype, preprocessing, enlarges)

    def batches(self, *, workers: int | None = None, **options: Any) -> Batches:
        """Returns `loader.training_batches` of the images with their draws."""
        expected = math.inf if self._is_vast else self._stored.bytes
        if not self._augment.crop_area:  # only what is sent is kept
            expected = min(expected, _bytes_of(self._canvas))
        cache = Cache(len(self._reader), expected, workers or 1)
        example_at = functools.partial(self._example_at, cache)
        batches = loader.training_batches(
            range(len(self._reader)),
            functools.partial(self._reader.first_readable, example_at),
            workers=workers,
            is_kept=cache.keeps,
            is_quick=self._stored.is_quick,
            **options,
        )
        return warning_of_skipped(batches)

    def shapes(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        """The shape and the type of each array of an example."""
        shapes = self._canvas.shapes() | {"flip": ((), np.bool), "label": ((), np.int32)}
        if self._augment.rand_augment is not None:
            shapes |= {"operations": ((2,), np.int8), "levels": ((2,), np.float32)}
        return shapes

    def finish(self, batch: Mapping[str, jax.Array]) -> jax.Array:
        """Enlarges a batch's images, distorts, normalises, shifts and flips them."""
        preprocessing, (corners, extents) = self._preprocessing, batch["place"].swapaxes(0, 1)
        images = self._canvas.enlarged(batch["image"], self._canvas.taps(batch, self._size))
        if self._augment.rand_augment is not None:
            fill, method = preprocessing.background, preprocessing.interpolation
            images = rand_augment.apply(images, batch, extents, fill=fill, interpolation=method)
        images = colours.normalise(images, preprocessing)
        return geometry.cut(images, corners, self._size, extents=extents, flips=batch["flip"])

    def _example_at(self, cache: Cache, index: int, rng: np.random.Generator) -> Row:
        augment, canvas = self._augment, self._canvas
        if augment.crop_area:
            crop = random_crop.RandomCrop.draw(rng, augment.crop_area)
            sent, label = self._cropped(cache, index, crop)
            top, left, size = 0, 0, self._size
        else:
            sent, part, label = cache.get(index, self._reader.fitted, canvas)
            (top, left), size = (n - self._margin for n in part.corner), part.size
        draws = {} if augment.rand_augment is None else rand_augment.draw(rng, augment.rand_augment)
        if reach := augment.max_shift - self._margin:
            down, across = rng.integers(2 * reach + 1, size=2).tolist()
            top, left = top + down - reach, left + across - reach
        flip = augment.flip and rng.random() < 0.5
        return canvas.row(sent, (top, left), size) | draws | {"flip": flip, "label": label}

    def _cropped(self, cache: Cache, index: int, crop: random_crop.RandomCrop) -> tuple[Sent, Any]:
        if not (cache.keeps or self._preprocessing.raw or self._stored.size):
            side = crop.decode_side(max(self._size)) if self._is_vast else self._decode_side
            image, label = self._reader.cropped(index, side, crop)
            return self._canvas.reduced(image, self._size), label
        image, label = cache.get(index, self._whole)
        if not isinstance(image, np.ndarray):
            return self._canvas.reduced(image.crop(crop.box(*image.size)), self._size), label
        left, top, right, bottom = crop.box(image.shape[1], image.shape[0])
        offset = top * self._size[0], left * self._size[1]
        return Sent.of(image, (bottom - top, right - left), self._size, offset), label

    def _whole(self, index: int) -> tuple[Decoded | np.ndarray, np.int32]:
        """In a set of small images, the pixels, which the devices then crop too."""
        image, label = self._reader.read(index, self._decode_side, self._canvas)
        if self._stored.size and self._canvas.holds(image.size[::-1]):
            return np.asarray(image), label
        return image.copy(), label  # the copy lets go of the file's bytes


class EvaluationImages:
    """A source's images as `preprocessing(image, margin)` gives them, bit for bit.

    `is_repeated` keeps what is decoded for the next pass, if it fits in memory.
    """

    def __init__(
        self,
        source: Source,
        preprocessing: Preprocessing,
        *,
        margin: int = 0,
        skip_unreadable: bool = False,
        is_repeated: bool = False,
    ) -> None:
        loader.check_not_empty(source.records)
        self._reader, self._margin = Reader(source, preprocessing, skip_unreadable), margin
        self._size = _with_margin(preprocessing.size, margin)
        # Only 8-bit photos are enlarged to the same bits on every device.
        dtype, enlarges = (np.float32, False) if preprocessing.raw else (np.uint8, True)
        enlarges &= preprocessing.enlarge
        self._canvas = Canvas.of(None, self._size, dtype, preprocessing, enlarges)
        expected = _bytes_of(self._canvas) if is_repeated else math.inf
        self._cache = Cache(len(self._reader), expected)

    def batches(
        self, *, batch_size: int, host: Host = ONLY_HOST, workers: int | None = None
    ) -> Batches:
        """Returns a host's rows of batches that hold every example once, in order, by `index`.

        `counts` is false for the examples that fill up the last batch, and for those that stand in
        for an unreadable one. Here `workers` are threads, which start at once.
        """
        rows = loader.host_rows(host, batch_size, range(-(-len(self._reader) // batch_size)))
        threads = machine.usual_threads() if workers is None else max(workers, 1)
        return warning_of_skipped(loader.stacked(self._example_at, *rows, threads=threads))

    def finished(self, batch: Mapping[str, np.ndarray], sharding: Any = None) -> dict[str, Any]:
        """Sends a batch's images to the devices, which enlarge and normalise them."""
        images, canvas = batch["image"], self._canvas
        if canvas.enlarges:  # the empty part stays here, in few sizes, since each is compiled for
            height, width = 2 ** np.ceil(np.log2(batch["window"][:, 3].max(axis=0))).astype(int)
            images = images[:, :height, :width]
        images, place = jax.device_put((images, batch["place"]), sharding)
        images = _finish(images, place, canvas.taps(batch, self._size), canvas)
        return {"image": images, **{key: batch[key] for key in ("label", "index", "counts")}}

    def _example_at(self, index: int) -> Row:
        size = len(self._reader)
        row = self._reader.first_readable(self._row, index % size, np.random.default_rng(index))
        return {**row, "index": index, "counts": index < size and not row[SKIPPED]}

    def _row(self, index: int, _: np.random.Generator) -> Row:
        sent, part, label = self._cache.get(index, self._reader.fitted, self._canvas, self._margin)
        return self._canvas.row(sent, part.corner, part.size) | {"label": label}


@functools.partial(jax.jit, static_argnames="canvas")
def _finish(images: jax.Array, place: jax.Array, taps: Any, canvas: Canvas) -> jax.Array:
    images = colours.normalise(canvas.enlarged(images, taps), canvas.preprocessing)
    return geometry.cut(images, place[:, 0], canvas.size, extents=place[:, 1])


def _with_margin(size: Pair, margin: int) -> Pair:
    return size[0] + 2 * margin, size[1] + 2 * margin


def _bytes_of(canvas: Canvas) -> int:
    """What a full one takes in a cache, where raw images are floats."""
    return math.prod(canvas.shapes()["image"][0]) * (4 if canvas.preprocessing.raw else 1)
