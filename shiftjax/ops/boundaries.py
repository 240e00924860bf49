"""What lies beyond the edge of a map."""

from collections.abc import Sequence
from typing import TypeAlias

import jax.numpy as jnp
from jaxtyping import Array

from shiftjax.errors import UsageError, unknown
from shiftjax.ops.arrays import Pair, extent

Boundary: TypeAlias = str | Sequence[str]
Axes: TypeAlias = tuple[bool, bool]

_BOUNDARIES = ("circular", "open")


def boundary_pair(boundary: Boundary) -> tuple[str, str]:
    """Returns the boundary of the rows' axis and that of the columns' axis."""
    pair = (boundary, boundary) if isinstance(boundary, str) else boundary
    if not isinstance(pair, Sequence) or len(pair) != 2:
        raise UsageError(
            f"boundary must be 'circular', 'open' or a pair of them, got {boundary!r}."
        )
    for name in pair:
        if name not in _BOUNDARIES:
            raise unknown("boundary", name, _BOUNDARIES)
    return pair[0], pair[1]


def circular_axes(boundary: Boundary) -> Axes:
    """Tells for each axis whether it wraps."""
    rows, columns = boundary_pair(boundary)
    return rows == "circular", columns == "circular"


def open_axes(boundary: Boundary) -> Axes:
    """Tells for each axis whether it ends."""
    rows, columns = circular_axes(boundary)
    return not rows, not columns


def pad_axis(x: Array, axis: int, widths: Pair, mode: str = "constant") -> Array:
    """Pads the rows' axis (0) or the columns' (1) of maps `(..., height, width, channels)`."""
    along = x.ndim - 3 + axis
    return jnp.pad(x, [widths if other == along else (0, 0) for other in range(x.ndim)], mode=mode)


def pad_to_multiple(x: Array, multiple: Pair, axes: Axes = (True, True)) -> Array:
    """Appends zeros to the given axes until `multiple` divides them."""
    rows, columns = (
        -length % size if padded else 0
        for length, size, padded in zip(extent(x), multiple, axes, strict=True)
    )
    return jnp.pad(x, ((0, 0), (0, rows), (0, columns), (0, 0))) if rows or columns else x
