"""MViTv2's and CvT's attention, one query at a time."""

import math
from fractions import Fraction

import numpy as np

from tests.reference import convolution
from tests.reference.standard import dense, layer_norm, linear_resize, softmax


def table_length(length, strides):
    return 2 * max(math.ceil(length / stride) for stride in strides) - 1


def table_row(i, j, length, strides, offsets, wraps):
    """The row for query i and key j along one axis. Strides and offsets are (query, key)."""
    unit = min(strides)
    if wraps or all(length % stride == 0 for stride in strides):
        d = (strides[0] * i + offsets[0]) - (strides[1] * j + offsets[1])
        while wraps and not -length <= 2 * d < length:
            d += length if d < 0 else -length
        row = d // unit + (length - strides[1]) // unit
    else:
        # The published model stretches the coarser grid until it is as long as the finer.
        queries, keys = (math.ceil(length / stride) for stride in strides)
        query_step, key_step = (Fraction(max(queries, keys), n) for n in (queries, keys))
        row = math.floor(i * query_step - j * key_step + (keys - 1) * key_step)
        row += (offsets[0] - offsets[1]) // unit
    return min(max(row, 0), table_length(length, strides) - 1)


def _pool(x, kernel, stride, offset, wraps):
    return convolution.convolve(x, kernel, (stride, stride), 1, offset, wraps)


def pooling_offset(x, kernel, stride, wraps, criterion):
    """The strongest grid of a depthwise 3×3 convolution, before any normalisation."""
    return convolution.strongest_grid(x, kernel, (stride, stride), 1, wraps, criterion)


def mvit_input(x, params, name):
    """The projected map that is pooled to queries, keys or values, and its pooling kernel."""
    projected = np.split(dense(x, params["qkv"]), 3, axis=2)[("query", "key", "value").index(name)]
    shared = params[f"{name}_pooling"]["kernel"]
    return projected, shared[..., np.arange(projected.shape[2]) % shared.shape[2]]


def mvit_attend(x, params, strides, offsets, wraps, *, circular_positions):
    """q + softmax(q kᵀ / √d + q · R + q · C) v, projected. Strides and offsets are (query, key)."""
    depth = params["query_pooling"]["kernel"].shape[2]

    def pooled(name, grid):
        y = _pool(*mvit_input(x, params, name), strides[grid], offsets[grid], wraps)
        return layer_norm(y.reshape(*y.shape[:2], -1, depth), params[f"{name}_norm"], 1e-6)

    q, k, v = pooled("query", 0), pooled("key", 1), pooled("value", 1)
    tables = [
        linear_resize(params["positions"][name], table_length(length, strides))
        for name, length in zip(("row_table", "column_table"), x.shape[:2], strict=True)
    ]

    def position(query, key, a):
        along, wrapped = (offsets[0][a], offsets[1][a]), wraps[a] and circular_positions
        return tables[a][table_row(query[a], key[a], x.shape[a], strides, along, wrapped)]

    out, keys = q.copy(), list(np.ndindex(k.shape[:2]))
    for query in np.ndindex(q.shape[:2]):
        logits = [
            (q[query] * (k[key] / depth**0.5 + position(query, key, 0) + position(query, key, 1)))
            for key in keys
        ]
        for key, weight in zip(keys, softmax(np.sum(logits, axis=2)), strict=True):
            out[query] += weight[:, None] * v[key]
    return dense(out.reshape(*out.shape[:2], -1), params["output"])


def cvt_attend(extra, x, variables, heads, stride, offset, wraps):
    """softmax(q kᵀ / √width) v over the `extra` tokens and the map `x`, with stored statistics."""
    params, width = variables["params"], x.shape[2]

    def tokens(name, stride, offset):
        y = _pool(x, params[f"{name}_pooling"]["kernel"], stride, offset, wraps)
        norm, statistics = params[f"{name}_norm"], variables["batch_stats"][f"{name}_norm"]
        y = (y - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5)
        sequence = [*extra, *(y * norm["scale"] + norm["bias"]).reshape(-1, width)]
        return np.array([dense(token, params[name]).reshape(heads, -1) for token in sequence])

    k, v = tokens("key", stride, offset), tokens("value", stride, offset)
    out = []
    for q in tokens("query", 1, (0, 0)):
        weights = softmax((q * k).sum(axis=2) / width**0.5)
        out.append(dense((weights[..., None] * v).sum(axis=0).ravel(), params["output"]))
    return np.array(out)
