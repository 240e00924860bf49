"""Reading a map beyond its edges."""

import numpy as np


def source(position, length, wraps, fill):
    """The index that a position reads along one axis, or None where it reads zero."""
    if wraps:
        return position % length
    if fill == "zeros":
        return position if 0 <= position < length else None
    if length == 1:
        return 0
    while not 0 <= position < length:
        position = -position if position < 0 else 2 * (length - 1) - position
    return position


def read(x, row, column):
    """The vector at a position. Zeros stand for a missing index and for padding."""
    if row is None or column is None or row >= x.shape[0] or column >= x.shape[1]:
        return np.zeros(x.shape[2])
    return x[row, column].astype(np.float64)


def round_up(length, multiple):
    while length % multiple:
        length += 1
    return length


def shift(x, offset, wraps, fill="zeros"):
    """out[i, j] = x[i + offset[0], j + offset[1]]."""
    height, width, _ = x.shape
    out = np.zeros(x.shape)
    for i, j in np.ndindex(height, width):
        row = source(i + offset[0], height, wraps[0], fill)
        column = source(j + offset[1], width, wraps[1], fill)
        out[i, j] = read(x, row, column)
    return out


def low_pass(x, wraps):
    """The 3×3 binomial filter."""
    taps = [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
    out = np.zeros(x.shape)
    for i, j in np.ndindex(3, 3):
        out += taps[i][j] / 16 * shift(x, (i - 1, j - 1), wraps)
    return out
