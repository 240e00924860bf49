"""Batches for training and for evaluation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import grain
import numpy as np

from shiftjax.data.sources import Source
from shiftjax.data.transforms import Example, decode
from shiftjax.preprocessing import Preprocessing

Batch = dict[str, np.ndarray]

# Grain would buffer 500 batches, and its threads would compete with XLA's.
_READ_OPTIONS = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)
# A set that fits in this is decoded once. Beside a small model, decoding is a real share of a step.
_CACHE_BYTES = 256 * 2**20


def training_batches(
    examples: Any,
    augment: Callable[[Any, np.random.Generator], Example],
    *,
    batch_size: int,
    seed: int,
    steps: range,
) -> grain.IterDataset:
    """Returns the batches for `steps`, from anything with a length and an index.

    Each depends only on the seed and its step.
    """
    stream = grain.MapDataset.source(examples).seed(seed).shuffle().repeat().random_map(augment)
    wanted = stream[steps.start * batch_size : steps.stop * batch_size]
    return wanted.batch(batch_size).to_iter_dataset(_READ_OPTIONS)


def evaluation_batches(
    source: Source, preprocessing: Preprocessing, *, batch_size: int
) -> grain.IterDataset:
    """Returns every example once, in order, with its `index`.

    The last batch is filled up to keep its shape, with examples whose `counts` is false.
    """
    examples = decoded(source, preprocessing)
    size = len(examples)

    def example_at(index: int) -> Example:
        return {**examples[index % size], "index": index, "counts": index < size}

    indices = grain.MapDataset.range(size + -size % batch_size)
    return indices.map(example_at).batch(batch_size).to_iter_dataset(_READ_OPTIONS)


def decoded(source: Source, preprocessing: Preprocessing) -> grain.MapDataset:
    """Returns a classification source's examples, normalised."""

    def example_at(index: int) -> Example:
        return decode(source.records[index], preprocessing)

    size = len(source.records)
    is_small = 4 * size * math.prod(preprocessing.shape) <= _CACHE_BYTES
    return grain.MapDataset.range(size).map(functools.cache(example_at) if is_small else example_at)
