"""A-token and A-PMerge."""

import numpy as np

from tests.reference.selection import choose, grids
from tests.reference.shifting import low_pass, read, round_up, source
from tests.reference.standard import layer_norm

PEAK_CHANNELS = 8


def patch_offset(x, kernel, wraps, criterion):
    """m* = argmax over m of F(X(m) E), for E of shape (rows, columns, channels, features)."""
    if criterion == "peak":
        kernel = kernel[..., :PEAK_CHANNELS]

    def strength(rows, columns):
        projected = np.zeros(kernel.shape[3])
        for p, q in np.ndindex(kernel.shape[:2]):
            projected += read(x, rows[p], columns[q]) @ kernel[p, q]
        return np.linalg.norm(projected)

    row_grids, column_grids = (grids(x.shape[a], kernel.shape[a], wraps[a]) for a in range(2))
    return choose(row_grids, column_grids, strength, criterion)


def patches(x, size, offset, wraps, fill):
    """X(m), of shape (patch row, patch column, row, column, channels)."""
    rows, columns = (_sources(x.shape[a], size[a], offset[a], wraps[a], fill) for a in range(2))
    out = np.zeros((len(rows) // size[0], len(columns) // size[1], *size, x.shape[2]))
    for i, j, p, q in np.ndindex(out.shape[:4]):
        out[i, j, p, q] = read(x, rows[i * size[0] + p], columns[j * size[1] + q])
    return out


def _sources(length, side, offset, wraps, fill):
    padded = round_up(length, side)
    if wraps:
        return [(offset + i) % length if i < length else None for i in range(padded)]
    # The baseline's zero padding counts as part of an open map, and the fill lies beyond it.
    return [source(offset + i, padded, wraps, fill) for i in range(padded)]


def tokenize(image, params, offset, wraps):
    """X(m) E + bias."""
    kernel = params["kernel"]
    cut = patches(image, kernel.shape[:2], offset, wraps, "reflect")
    tokens = np.zeros((*cut.shape[:2], kernel.shape[3]))
    for i, j in np.ndindex(cut.shape[:2]):
        tokens[i, j] = params["bias"]
        for p, q in np.ndindex(kernel.shape[:2]):
            tokens[i, j] += cut[i, j, p, q] @ kernel[p, q]
    return tokens


def merging_offset(x, params, stride, wraps, criterion, *, filtered):
    """The strongest polyphase component of the merge, seen as a convolution without its norm."""
    blocks = np.split(params["kernel"], stride[0] * stride[1])
    kernel = np.zeros((*stride, *blocks[0].shape))
    for member, block in zip(_concatenation_order(stride), blocks, strict=True):
        kernel[member] = block
    return patch_offset(low_pass(x, wraps) if filtered else x, kernel, wraps, criterion)


def merge(x, params, stride, offset, wraps, *, filtered, post_norm=False):
    """Concatenates, normalises and projects each group. With `post_norm` the norm comes last."""
    groups = patches(low_pass(x, wraps) if filtered else x, stride, offset, wraps, "zeros")
    merged = np.zeros((*groups.shape[:2], params["kernel"].shape[1]))
    for i, j in np.ndindex(groups.shape[:2]):
        group = np.concatenate([groups[i, j, p, q] for p, q in _concatenation_order(stride)])
        if post_norm:
            merged[i, j] = layer_norm(group @ params["kernel"], params["norm"], 1e-5)
        else:
            merged[i, j] = layer_norm(group, params["norm"], 1e-5) @ params["kernel"]
    return merged


def _concatenation_order(stride):
    """Swin's order: (0, 0), (1, 0), (0, 1), (1, 1)."""
    return [(row, column) for column in range(stride[1]) for row in range(stride[0])]
