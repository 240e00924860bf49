"""Overlapping windows at a stride, and the choice of their grid."""

import itertools
import math

import numpy as np

from tests.reference.patches import PEAK_CHANNELS
from tests.reference.selection import choose
from tests.reference.shifting import read, round_up, source


def windows(length, side, stride, padding, offset, wraps, fill="zeros"):
    """The positions that each window reads along one axis, with None for what lies outside."""
    padded = round_up(length, stride)

    def position(place):
        if wraps:
            # The circle is cut at the offset, and closed again through the padding.
            return (offset + place % padded) % length if place % padded < length else None
        if fill == "reflect" and not 0 <= place < length:
            return None  # The baseline's zeros surround the shifted image.
        return source(offset + place, length, wraps, fill)

    count = padded // stride if wraps else (length + 2 * padding - side) // stride + 1
    return [[position(stride * i - padding + p) for p in range(side)] for i in range(count)]


def _response(x, kernel, rows, columns):
    total = np.zeros(kernel.shape[-1])
    for p, q in np.ndindex(kernel.shape[:2]):
        pixel = read(x, rows[p], columns[q])
        total += pixel * kernel[p, q] if kernel.ndim == 3 else pixel @ kernel[p, q]
    return total


def convolve(x, kernel, stride, padding, offset, wraps, fill="zeros"):
    """out[i] = Σ over p of x[offset + stride * i - padding + p] kernel[p], full or depthwise."""
    rows, columns = (
        windows(x.shape[a], kernel.shape[a], stride[a], padding, offset[a], wraps[a], fill)
        for a in range(2)
    )
    return np.array([[_response(x, kernel, row, column) for column in columns] for row in rows])


def max_pool(x, stride, offset, wraps):
    """The maximum over the part of each 3×3 window that lies on the map."""
    rows, columns = (windows(x.shape[a], 3, stride, 1, offset[a], wraps[a]) for a in range(2))
    out = np.full((len(rows), len(columns), x.shape[2]), -np.inf)
    for i, j in np.ndindex(out.shape[:2]):
        for place in itertools.product(rows[i], columns[j]):
            if None not in place:
                out[i, j] = np.maximum(out[i, j], x[place])
    return out


def _scored_windows(length, side, stride, padding, wraps):
    """Maps each offset along one axis to the positions of the windows that it is scored on."""

    def window(start):
        return [source(start + p, length, wraps, "zeros") for p in range(side)]

    if wraps and length % stride == 0:
        return {m: windows(length, side, stride, padding, m, wraps) for m in range(stride)}
    if wraps:
        return {m: [window(m + length // 2 - padding)] for m in range(length)}

    inside = range(length - side + 1)
    lowest = -((stride - 1) // 2) if padding else -(stride // 2)
    found = {
        m: [window(start) for start in inside if (start + padding - m) % stride == 0]
        for m in range(lowest, lowest + stride)
    }
    fewest = min(map(len, found.values()))
    if fewest == 0:
        # This axis has no choice. The other's is made on all its windows, whole ones if it has any.
        return {
            0: [window(start) for start in inside or range(-padding, length + padding - side + 1)]
        }
    return {m: group[:fewest] for m, group in found.items()}


def strongest_grid(x, kernel, stride, padding, wraps, criterion):
    """m* = argmax over m of F(conv(S^m x))."""
    if criterion == "peak":
        kernel = kernel[..., :PEAK_CHANNELS]
        x = x[..., :PEAK_CHANNELS] if kernel.ndim == 3 else x
    rows, columns = (
        _scored_windows(x.shape[a], kernel.shape[a], stride[a], padding, wraps[a]) for a in range(2)
    )
    return choose(rows, columns, lambda *at: math.hypot(*_response(x, kernel, *at)), criterion)
