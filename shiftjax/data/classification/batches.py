"""From a classification source's records to batches, and what to do about unreadable images."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable

import numpy as np

from shiftjax.data.augment.on_host import Augmentation
from shiftjax.data.augment.random_crop import RandomCrop
from shiftjax.data.pipeline import loader
from shiftjax.data.pipeline.loader import ONLY_HOST, Batches, Host
from shiftjax.data.source import Row, Source
from shiftjax.errors import UsageError, check_integer
from shiftjax.images import Decoded, UnreadableImage
from shiftjax.preprocessing import Preprocessing

Labelled = tuple[Decoded, np.int32]

# The key under which the news of a skipped image travels from a worker to the main process.
SKIPPED = "skipped"
# A set that fits in this is decoded once. Beside a small model, decoding is a real share of a step.
_CACHE_BYTES = 256 * 2**20
_IMAGE_OVERHEAD = 2**10


def augmented_batches(
    source: Source,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
    *,
    batch_size: int,
    seed: int,
    steps: range,
    host: Host = ONLY_HOST,
    workers: int = 0,
    skip_unreadable: bool = False,
) -> Batches:
    """Returns `training_batches` of a classification source.

    Randomly cropped photos stay uint8, for `on_device.normalise`. The others are normalised. With
    `skip_unreadable`, another example stands in for one that cannot be decoded.
    """
    reader = Reader(source, preprocessing, skip_unreadable, copies=max(workers, 1))

    def example_at(index: int, rng: np.random.Generator) -> Row:
        if augmentation.crop_area:
            image, label = reader.cropped(index, rng, augmentation.crop_area, augmentation.margin)
        else:
            image, label = reader.fitted(index)
        return {"image": augmentation(image, rng, preprocessing), "label": label}

    batches = loader.training_batches(
        range(len(source.records)),
        functools.partial(reader.first_readable, example_at),
        batch_size=batch_size,
        seed=seed,
        steps=steps,
        host=host,
        workers=workers,
    )
    return _warning_of_skipped(batches)


def evaluation_batches(
    source: Source,
    preprocessing: Preprocessing,
    *,
    batch_size: int,
    host: Host = ONLY_HOST,
    workers: int = 0,
    skip_unreadable: bool = False,
    margin: int = 0,
) -> Batches:
    """Returns a host's rows of batches that hold every example once, in order, with its `index`.

    `counts` is false for the examples that fill up the last batch, and for those that stand in for
    an unreadable one. Here `workers` are threads: they start at once, and most of their time is
    spent in Pillow, outside the interpreter's lock.
    """
    check_integer("workers", workers, minimum=0)
    check_integer("batch_size", batch_size)
    loader.check_not_empty(source.records)
    reader, size = Reader(source, preprocessing, skip_unreadable), len(source.records)

    def whole(index: int, _: np.random.Generator) -> Row:
        return reader.whole(index, margin)

    def example_at(index: int) -> Row:
        example = reader.first_readable(whole, index % size, np.random.default_rng(index))
        counts = index < size and not example[SKIPPED]
        return {**example, "index": index, "counts": counts}

    rows = loader.host_rows(host, batch_size, range(-(-size // batch_size)))
    return _warning_of_skipped(loader.stacked(example_at, *rows, threads=max(workers, 1)))


class Reader:
    """Decodes the records of one source. `copies` of it, one in each worker, share the memory."""

    def __init__(
        self,
        source: Source,
        preprocessing: Preprocessing,
        skip_unreadable: bool = False,
        copies: int = 1,
    ) -> None:
        self._records, self._split = source.records, source.split
        self._preprocessing, self._skip_unreadable = preprocessing, skip_unreadable
        # Pillow keeps up to four bytes a pixel, and a scientific image four a value.
        values = math.prod(preprocessing.shape if preprocessing.raw else preprocessing.size)
        needed = (4 * values + _IMAGE_OVERHEAD) * len(source.records) * copies
        self._is_small = needed <= _CACHE_BYTES
        self._cache: dict[int, Labelled] = {}

    def whole(self, index: int, margin: int) -> Row:
        """An example as evaluation sees it."""
        image, label = self._read(index, self._preprocessing.decode_side)
        return {"image": self._preprocessing(image, margin), "label": label}

    def fitted(self, index: int) -> Labelled:
        """An image scaled and cropped as for evaluation, and its label."""
        if index in self._cache:
            return self._cache[index]
        image, label = self._read(index, self._preprocessing.decode_side)
        image = self._preprocessing.fitted(image)
        if self._is_small:
            self._cache[index] = image.copy(), label  # the copy lets go of the file's bytes
        return image, label

    def cropped(
        self, index: int, rng: np.random.Generator, area: tuple[float, float], margin: int = 0
    ) -> Labelled:
        """A random part of an image at the model's size, and its label."""
        crop, preprocessing = RandomCrop.draw(rng, area), self._preprocessing
        height, width = (n + 2 * margin for n in preprocessing.size)
        image, label = self._read(index, crop.decode_side(max(height, width)))
        image = image.resize((width, height), preprocessing.resampling, crop.box(*image.size))
        return preprocessing.decoded(image), label

    def first_readable(
        self,
        example_at: Callable[[int, np.random.Generator], Row],
        index: int,
        rng: np.random.Generator,
    ) -> Row:
        """Returns the example at `index`, or else another with the reason under `SKIPPED`."""
        try:
            return {**example_at(index, rng), SKIPPED: ""}
        except UnreadableImage as error:
            reason = str(error)
        if not self._skip_unreadable:
            raise UnreadableImage(f"{reason} To go on without such images, pass `skip_unreadable`.")
        size = len(self._records)
        start = int(rng.integers(size))  # a neighbour would stand in for a whole damaged folder
        for other in range(start, start + size):
            with contextlib.suppress(UnreadableImage):
                return {**example_at(other % size, rng), SKIPPED: reason}
        raise UsageError(f"None of the {size} images can be read. {reason}")

    def _read(self, index: int, at_least: int) -> Labelled:
        record = self._records[index]
        name = None
        if isinstance(record["image"], bytes):
            name = f"record {index}" + (f" of the split {self._split!r}" if self._split else "")
        image = self._preprocessing.read(record["image"], name=name, at_least=at_least)
        return image, np.int32(record["label"])


def _warning_of_skipped(batches: Batches) -> Batches:
    """Takes `SKIPPED` out of each batch, and warns once of each image."""
    known = {""}
    with contextlib.closing(batches):
        for batch in batches:
            for reason in sorted(set(batch.pop(SKIPPED).tolist()) - known):
                known.add(reason)
                warnings.warn(f"{reason} It is skipped.", stacklevel=1)
            yield batch
