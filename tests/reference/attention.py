"""A-WSA and A-RPE, one query at a time."""

import functools
import itertools

import numpy as np

from tests.reference.selection import choose, grids
from tests.reference.shifting import read, round_up


def window_offset(x, window, wraps, criterion):
    """m* = argmax over m of G(v(m)), where v(m)[k] is the mean ℓ1 norm in window k."""
    norms = np.abs(x.astype(np.float64)).sum(axis=2).tolist()

    def strength(rows, columns):
        return sum(norms[i][j] for i in rows for j in columns) / (len(rows) * len(columns))

    row_grids, column_grids = (_window_grids(x.shape[a], window[a], wraps[a]) for a in range(2))
    return choose(row_grids, column_grids, strength, criterion)


def _window_grids(length, side, wraps):
    if side >= length:
        return {0: [range(length)]}
    if wraps and length % side:
        return {m: [[(m + length // 2) % length]] for m in range(length)}
    return grids(length, side, wraps)


def position_bias(table, window, extent, distance, wrapped):
    """B[p_i - p_j] for every head. Along a `wrapped` axis of length M, B[(p_i - p_j) mod M]."""
    entry = []
    for side, length, d, wraps in zip(window, extent, distance, wrapped, strict=True):
        if wraps and side >= length:
            # The table's row for a residue is that of its member in [-M/2, M/2).
            (d,) = (e for e in (d - length, d, d + length) if -length <= 2 * e < length)
        entry.append(d + side - 1)
    return table.reshape(2 * window[0] - 1, 2 * window[1] - 1, -1)[tuple(entry)]


def _keys(query, length, side, offset, wraps, shifted):
    """The keys that a query sees along one axis, as (position, query minus key).

    Positions from `length` on are padding: tokens of zeros that are attended to like any other.
    """
    half = side // 2 if shifted and side < length else 0
    side = min(side, length)
    padded = round_up(length, side)
    if wraps:
        # The circle is cut at the offset, and closed again through the padding.
        ring = [(offset + i) % length for i in range(length)] + list(range(length, padded))
        place = ring.index(query)
        first = place - (place - half) % side
        return [(ring[key % padded], place - key) for key in range(first, first + side)]
    # A window that hangs over an open border is cut short there.
    first = query - (query - offset - half) % side
    return [(key, query - key) for key in range(first, first + side) if 0 <= key < padded]


def attend(x, params, window, offset, wraps, *, shifted, circular_positions):
    """softmax(q kᵀ / √d + bias) v over each query's window, then the output projection."""
    extent, table = x.shape[:2], params["positions"]["table"]
    heads = table.shape[1]
    wrapped = [circular_positions and axis_wraps for axis_wraps in wraps]

    @functools.cache
    def project(row, column):
        qkv = read(x, row, column) @ params["qkv"]["kernel"] + params["qkv"]["bias"]
        return qkv.reshape(3, heads, -1)

    out = np.zeros(x.shape)
    for query in np.ndindex(extent):
        q = project(*query)[0]
        rows, columns = (
            _keys(query[a], extent[a], window[a], offset[a], wraps[a], shifted) for a in range(2)
        )
        weighted_values, total_weight = np.zeros(q.shape), np.zeros((heads, 1))
        for (row, down), (column, across) in itertools.product(rows, columns):
            _, k, v = project(row, column)
            bias = position_bias(table, window, extent, (down, across), wrapped)
            weight = np.exp((q * k).sum(axis=1) / np.sqrt(q.shape[1]) + bias)[:, None]
            weighted_values += weight * v
            total_weight += weight
        attended = (weighted_values / total_weight).ravel()
        out[query] = attended @ params["output"]["kernel"] + params["output"]["bias"]
    return out
