"""Accuracy and shift consistency of any classifier."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import jax
import numpy as np

from shiftjax import ops
from shiftjax.errors import UsageError
from shiftjax.ops.boundaries import Boundary

Classifier = Callable[[np.ndarray], jax.Array]
Batches = Iterable[Mapping[str, np.ndarray]]
# Adds counts up over the processes that share a set.
Pool = Callable[[np.ndarray], np.ndarray]

_shift = jax.jit(ops.shift, static_argnames="boundary")


def top1(classify: Classifier, batches: Batches, *, pool: Pool = np.asarray) -> float:
    """The percentage of unshifted images that get their true label.

    Args:
        classify: From normalised images to logits.
        batches: As from `data.loader.evaluation_batches`.
        pool: Adds the counts of other processes, if they have the rest of the set.
    """
    hits = ((_labels(classify, x["image"]) == x["label"])[x["counts"]] for x in batches)
    return _percent(hits, pool)


def consistency(
    classify: Classifier,
    batches: Batches,
    *,
    boundary: str,
    max_shift: int,
    seed: int,
    margin: int = 0,
    pool: Pool = np.asarray,
) -> float:
    """The percentage of images whose two randomly shifted copies get the same label.

    Args:
        classify: From normalised images to logits.
        batches: As from `data.loader.evaluation_batches`.
        boundary: `"circular"` gives C-Cons. `"open"` gives S-Cons: the background, which
            normalises to zero, enters at the border.
        max_shift: Shifts are drawn evenly from minus this to this, along each axis.
        seed: With an example's index, it decides the shifts.
        margin: The pixels round each image that only a real shift brings into view.
        pool: As for `top1`.
    """

    def view(images: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return shifted(images, offset, boundary)[
            :, margin : -margin or None, margin : -margin or None
        ]

    def agreements() -> Iterator[np.ndarray]:
        for batch in batches:
            shifts = draw_shifts(batch["index"], max_shift=max_shift, seed=seed)
            first, second = (_labels(classify, view(batch["image"], offset)) for offset in shifts)
            yield (first == second)[batch["counts"]]

    return _percent(agreements(), pool)


def every_shift(reach: int) -> np.ndarray:
    """Every pair from minus `reach` to `reach`, row by row. The middle one is zero."""
    return np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach


def draw_shifts(indices: np.ndarray, *, max_shift: int, seed: int) -> np.ndarray:
    """Returns two offsets for each example, `(2, batch, 2)`, the same however it is batched."""
    generators = (np.random.default_rng([seed, index]) for index in indices)
    return np.stack([rng.integers(-max_shift, max_shift + 1, (2, 2)) for rng in generators], 1)


def shifted(images: np.ndarray, offset: np.ndarray, boundary: Boundary) -> np.ndarray:
    """`ops.shift` from host to host, which leaves the classifier to place its input."""
    return np.asarray(_shift(images, offset, boundary=boundary))


def _labels(classify: Classifier, images: np.ndarray) -> np.ndarray:
    logits = np.asarray(classify(images), np.float32)
    if np.isnan(logits).any():  # their argmax is always zero, which would look consistent
        raise UsageError("The model's logits are NaN, so it cannot be evaluated.")
    return np.argmax(logits, axis=-1)


def _percent(outcomes: Iterable[np.ndarray], pool: Pool) -> float:
    joined = np.concatenate(list(outcomes))
    passed, count = pool(np.array([joined.sum(), len(joined)])).tolist()
    if not count:
        raise UsageError("No image of the split could be read, so there is nothing to evaluate.")
    return float(100 * passed / count)
