"""Batches for training and for evaluation, of which each host reads its own rows."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import grain
import numpy as np

from shiftjax.data.augment.on_host import Augmentation, Example
from shiftjax.data.classification import reader as reading
from shiftjax.data.pipeline.batching import Batch, Batches, stacked
from shiftjax.data.pipeline.prefetch import prefetched
from shiftjax.errors import UsageError, check_integer
from shiftjax.preprocessing import Preprocessing

if TYPE_CHECKING:  # a worker that reads folders need not load TFDS
    from shiftjax.data.classification.datasets import Source

__all__ = [
    "ONLY_HOST",
    "Batch",
    "Batches",
    "Host",
    "augmented_batches",
    "decoded",
    "evaluation_batches",
    "prefetched",
    "training_batches",
]


class Host(NamedTuple):
    """One of the processes that share each batch."""

    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]


ONLY_HOST = Host(0, 1)


def training_batches(
    examples: Any,
    augment: Callable[[Any, np.random.Generator], Example],
    *,
    batch_size: int,
    seed: int,
    steps: range,
    host: Host = ONLY_HOST,
    workers: int = 0,
) -> Batches:
    """Returns a host's rows of the batches for `steps`, from anything with a length and an index.

    The global batch, of `batch_size` examples, depends only on the seed and its step. `workers` is
    a number of processes, which a script may start only under `if __name__ == "__main__":`.
    """
    check_integer("workers", workers, minimum=0)
    _check_not_empty(examples)
    stream = grain.MapDataset.source(examples).seed(seed).shuffle().repeat().random_map(augment)
    return stacked(stream.__getitem__, *_rows(host, batch_size, steps), processes=workers)


def augmented_batches(
    source: "Source",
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

    Randomly cropped images stay uint8, for `mixing.normalise`. The others are normalised. With
    `skip_unreadable`, another example stands in for one that cannot be decoded.
    """
    reader = reading.Reader(source, preprocessing, skip_unreadable, copies=max(workers, 1))

    def example_at(index: int, rng: np.random.Generator) -> Example:
        if augmentation.crop_area:
            image, label = reader.cropped(index, rng, augmentation.crop_area)
        else:
            image, label = reader.fitted(index)
        return {"image": augmentation(image, rng, preprocessing), "label": label}

    batches = training_batches(
        range(len(source.records)),
        functools.partial(reader.first_readable, example_at),
        batch_size=batch_size,
        seed=seed,
        steps=steps,
        host=host,
        workers=workers,
    )
    return reading.warning_of_skipped(batches)


def evaluation_batches(
    source: "Source",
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
    _check_not_empty(source.records)
    reader, size = reading.Reader(source, preprocessing, skip_unreadable), len(source.records)

    def whole(index: int, _: np.random.Generator) -> Example:
        return reader.whole(index, margin)

    def example_at(index: int) -> Example:
        example = reader.first_readable(whole, index % size, np.random.default_rng(index))
        counts = index < size and not example[reading.SKIPPED]
        return {**example, "index": index, "counts": counts}

    rows = _rows(host, batch_size, range(-(-size // batch_size)))
    return reading.warning_of_skipped(stacked(example_at, *rows, threads=max(workers, 1)))


def decoded(source: "Source", preprocessing: Preprocessing) -> grain.MapDataset:
    """Returns a classification source's examples, normalised."""
    reader = reading.Reader(source, preprocessing)

    def example_at(index: int) -> Example:
        image, label = reader.fitted(index)
        return {"image": preprocessing.centred(image), "label": label}

    return grain.MapDataset.range(len(source.records)).map(example_at)


def _rows(host: Host, batch_size: int, steps: range) -> tuple[range, int]:
    """Where in the stream of examples a host's part of each batch starts, and its length."""
    check_integer("batch_size", batch_size)
    if not 0 <= host.index < host.count:
        raise UsageError(f"There is no host {host.index} among {host.count}.")
    rows, rest = divmod(batch_size, host.count)
    if rest:
        raise UsageError(f"batch_size {batch_size} must be a multiple of the {host.count} hosts.")
    first = steps.start * batch_size + host.index * rows
    return range(first, steps.stop * batch_size, batch_size), rows


def _check_not_empty(examples: Any) -> None:
    if not len(examples):
        raise UsageError("There are no examples to make batches of.")
