"""Relative positions within a window."""

import numpy as np

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Pair, as_pair
from shiftjax.ops.boundaries import Boundary, circular_axes


def relative_position_index(
    size: int | Pair, window: int | Pair, *, boundary: Boundary = "circular"
) -> np.ndarray:
    """Indexes Swin's position table by query position minus key position.

    On a circular axis of length M the distance wraps into [-M/2, M/2). That is A-RPE: M of the
    table's rows serve, and a pretrained table keeps its meaning.

    Args:
        size: The grid of tokens that attend to each other.
        window: The window that the table was made for. It has `2 * window - 1` entries per axis,
            flattened row by row.
        boundary: Whether distances wrap along each axis of the grid.

    Returns:
        Indices of shape `(tokens, tokens)`, query then key.

    Example:
        >>> relative_position_index((1, 3), (1, 3), boundary="open").tolist()
        [[2, 1, 0], [3, 2, 1], [4, 3, 2]]
        >>> relative_position_index((1, 3), (1, 3)).tolist()
        [[2, 1, 3], [3, 2, 1], [1, 3, 2]]
    """
    size, window = as_pair("size", size), as_pair("window", window)
    if size[0] > window[0] or size[1] > window[1]:
        raise UsageError(f"Expected a grid no larger than the window {window}, got {size}.")
    positions = np.indices(size).reshape(2, -1)
    entries = []
    for along, length, side, wraps in zip(
        positions, size, window, circular_axes(boundary), strict=True
    ):
        distance = along[:, None] - along[None, :]
        if wraps:
            distance = (distance + length // 2) % length - length // 2
        entries.append(distance + side - 1)
    return entries[0] * (2 * window[1] - 1) + entries[1]
