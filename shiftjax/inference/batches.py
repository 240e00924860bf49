"""Running a function that is compiled for one batch size on any number of images."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from shiftjax.errors import UsageError


def batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Yields lists of `size` items. The last may be shorter."""
    items = iter(items)
    while group := list(itertools.islice(items, size)):
        yield group


def each_output(
    function: Callable[[np.ndarray], Any], views: Iterable[np.ndarray], batch_size: int
) -> Iterator[Any]:
    """Yields the output for each of these views of one size. All batches have one shape."""
    for group in batched(views, batch_size):
        batch = np.stack(group + group[-1:] * (batch_size - len(group)))
        outputs = jax.tree.map(np.asarray, function(batch))
        yield from (jax.tree.map(operator.itemgetter(i), outputs) for i in range(len(group)))


def each_logits(
    function: Callable[[np.ndarray], Any], views: Iterable[np.ndarray], batch_size: int
) -> Iterator[np.ndarray]:
    """Yields `each_output` as finite float32 logits."""
    return (finite(np.asarray(x, np.float32)) for x in each_output(function, views, batch_size))


def finite(outputs: Any, name: str = "an image") -> Any:
    """Returns the outputs, or raises. The argmax of NaNs is zero, which would look consistent."""
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(outputs)):
        raise UsageError(
            f"The outputs for {name} are not finite, but NaN or infinite. Check the weights."
        )
    return outputs
