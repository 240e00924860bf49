"""A-WSA and A-RPE, one query at a time."""

import functools
import itertools

import numpy as np

from tests.reference.selection import choose, grids
from tests.reference.shifting import read, round_up
from tests.reference.standard import dense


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
    table = params["positions"]["table"]
    wrapped = [circular_positions and axis_wraps for axis_wraps in wraps]

    def project(token):
        return dense(token, params["qkv"]).reshape(3, table.shape[1], -1)

    def logit(q, k, distance):
        bias = position_bias(table, window, x.shape[:2], distance, wrapped)
        return (q * k).sum(axis=1) / np.sqrt(q.shape[1]) + bias

    return dense(_mix(x, project, logit, window, offset, wraps, shifted), params["output"])


def continuous_table(params, window, pretrained_window):
    """16 sigmoid(MLP(sign(t) log2(1 + |t|) / 3)) with t = 8 Δ / (W - 1), for each distance Δ."""
    table = []
    for distance in itertools.product(*(range(1 - side, side) for side in window)):
        spans = [(pretrained_window or side) - 1 for side in window]
        t = np.array([8 * d / span if d else 0 for d, span in zip(distance, spans, strict=True)])
        hidden = np.maximum(dense(np.sign(t) * np.log2(1 + np.abs(t)) / 3, params["expand"]), 0)
        table.append(16 / (1 + np.exp(-dense(hidden, params["reduce"]))))
    return np.array(table)


def attend_by_cosine(x, params, window, offset, wraps, *, shifted, pretrained_window):
    """softmax(scale cos(q, k) + bias) v over each query's window, then the output projection."""
    window = np.minimum(window, x.shape[:2])
    table = continuous_table(params["positions"], window, pretrained_window)
    scale = np.minimum(np.exp(np.float64(params["log_scale"])), 100)

    def project(token):
        q, k, v = np.split(dense(token, params["qkv"]), 3)
        qkv = [q + params["query_bias"], k, v + params["value_bias"]]
        return np.reshape(qkv, (3, len(scale), -1))

    def logit(q, k, distance):
        lengths = np.linalg.norm(q, axis=1) * np.linalg.norm(k, axis=1)
        cosine = (q * k).sum(axis=1) / lengths if lengths.all() else 0
        return scale * cosine + position_bias(table, window, x.shape[:2], distance, wraps)

    return dense(_mix(x, project, logit, window, offset, wraps, shifted), params["output"])


def _mix(x, project, logit, window, offset, wraps, shifted):
    """The values in each query's window, averaged by the softmax of `logit(q, k, distance)`."""
    extent = x.shape[:2]
    projected = functools.cache(lambda row, column: project(read(x, row, column)))
    out = np.zeros(x.shape)
    for query in np.ndindex(extent):
        q = projected(*query)[0]
        rows, columns = (
            _keys(query[a], extent[a], window[a], offset[a], wraps[a], shifted) for a in range(2)
        )
        weighted_values, total_weight = np.zeros(q.shape), np.zeros((len(q), 1))
        for (row, down), (column, across) in itertools.product(rows, columns):
            _, k, v = projected(row, column)
            weight = np.exp(logit(q, k, (down, across)))[:, None]
            weighted_values += weight * v
            total_weight += weight
        out[query] = (weighted_values / total_weight).ravel()
    return out
