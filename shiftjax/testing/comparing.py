"""Which shifts to try, and how far an output is from what a shift should make of it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from shiftjax.errors import UsageError
from shiftjax.frames.level import Level
from shiftjax.ops.arrays import Pair, extent
from shiftjax.ops.boundaries import Boundary, circular_axes

# Small ones first, so that the shift reported is easy to think about. A grid of any even spacing
# fails the first, and the later ones are for faults that a cheap roll of the output would hide.
_SHIFTS = ((0, 1), (1, 0), (1, 1), (2, 2), (-1, 3), (4, 4), (5, -7), (8, 8), (16, 16))


def shifted_copies(
    images: Any, shifts: Sequence[Pair] | None, boundary: Boundary
) -> list[tuple[Pair, np.ndarray]]:
    """Rolls the images by each shift that changes them."""
    extent(images := np.asarray(images))
    wraps = np.array(circular_axes(boundary))
    if not wraps.any():
        raise UsageError(
            "Only circular shifts can be checked exactly, and both boundaries are open."
        )
    steps = np.array(_SHIFTS) * wraps if shifts is None else np.asarray(shifts)
    if steps.shape[1:] != (2,) or steps.dtype.kind not in "iu":
        raise UsageError(f"shifts must be pairs of integers, as [(0, 1), (3, -2)], got {shifts!r}.")
    if steps[:, ~wraps].any():
        raise UsageError(f"Some of the shifts {shifts!r} move along an open axis.")

    distinct = dict.fromkeys((down, right) for down, right in steps.tolist())
    copies = ((shift, np.roll(images, shift, axis=(1, 2))) for shift in distinct)
    changed = [(shift, x) for shift, x in copies if x.tobytes() != images.tobytes()]
    if not changed:
        raise UsageError(
            "No shift changes these images, so the check cannot fail. Use random ones."
        )
    return changed


def outputs_of(tree: Any) -> Iterator[tuple[str, Any]]:
    """Yields each array or `Level` of an output, with its name."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda x: isinstance(x, Level))
    if not leaves:
        raise UsageError(f"The function returned no arrays, but {tree!r}.")
    for path, leaf in leaves:
        yield "output" + jax.tree_util.keystr(path), leaf


def is_map(output: Any, size: Pair) -> bool:
    """Whether an output is a `Level`, or a map that is a whole factor coarser or finer."""
    if isinstance(output, Level):
        return True
    sides = np.shape(output)[1:3]
    return len(sides) == 2 and not np.mod(np.maximum(size, sides), np.minimum(size, sides)).any()


def invariance_errors(before: Any, after: Any, atol: float) -> np.ndarray:
    """The largest change of each example, relative to its largest value. NaN counts as infinite."""
    before, after = _wide(before), _wide(after)
    axes = tuple(range(1, before.ndim))
    with np.errstate(invalid="ignore", divide="ignore"):
        change = np.where(before == after, 0, np.abs(before - after)).max(axes, initial=0)
        # One number for each example may lie near zero by chance, so then all set the scale.
        is_scalar = before.size == len(before)
        scale = np.max(
            np.abs(before), None if is_scalar else axes, initial=0, where=np.isfinite(before)
        )
        errors = np.where(change <= atol, 0, change / scale)
    return np.where(np.isnan(errors), np.inf, errors)


def equivariance_errors(
    before: Any, after: Any, shift: Pair, size: Pair, atol: float
) -> np.ndarray:
    """As `invariance_errors`, once the first map has been moved as the image was."""
    if isinstance(before, Level):
        return _level_errors(before, after, np.array([shift]), np.array([size]), atol)
    # An adaptive grid takes up the part of the shift that is less than its stride, either way.
    axes = zip(shift, np.shape(before)[1:3], size, strict=True)
    steps = ({d * side // length, -(-d * side // length)} for d, side, length in axes)
    moved = (np.roll(before, step, axis=(1, 2)) for step in itertools.product(*steps))
    return np.min([invariance_errors(x, after, atol) for x in moved], axis=0)


def _level_errors(before: Level, after: Level, shift: Any, size: Any, atol: float) -> np.ndarray:
    """A level says where its tokens lie, so the same pixels must have the same tokens."""
    lag = (np.asarray(before.offset) + shift - np.asarray(after.offset)) % size
    steps = np.round(lag / before.stride).astype(int)
    tokens = np.asarray(before.tokens)
    moved = np.stack([np.roll(x, step, (0, 1)) for x, step in zip(tokens, steps, strict=True)])
    errors = invariance_errors(moved, after.tokens, atol)
    return np.where((lag % before.stride).any(axis=1), np.maximum(errors, 1), errors)


def _wide(values: Any) -> np.ndarray:
    x = np.atleast_1d(values)  # NumPy cannot promote bfloat16, which is of the kind "V"
    return x.astype(float if x.dtype.kind == "V" else np.result_type(x, float))
