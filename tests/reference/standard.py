"""The ordinary parts of a transformer."""

import math

import numpy as np


def dense(x, params):
    return x.astype(np.float64) @ params["kernel"] + params.get("bias", 0)


def layer_norm(x, params, epsilon):
    centred = x - x.mean(axis=-1, keepdims=True)
    standard = centred / np.sqrt(x.var(axis=-1, keepdims=True) + epsilon)
    return standard * params["scale"] + params["bias"]


def softmax(logits):
    """Along the first axis."""
    weights = np.exp(logits - logits.max(axis=0))
    return weights / weights.sum(axis=0)


def linear_resize(table, length):
    return _resize(table, length, lambda t: max(1 - t, 0))


def cubic_resize(table, length):
    """With Keys' kernel at a = -1/2."""

    def weight(t):
        if t < 1:
            return 1.5 * t**3 - 2.5 * t**2 + 1
        return -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2 if t < 2 else 0

    return _resize(table, length, weight)


def _resize(table, length, weight):
    """Resamples the first axis at the centres of its new cells, from the rows that exist."""
    out = np.zeros((length, *table.shape[1:]))
    for i in range(length):
        centre = (i + 0.5) * len(table) / length - 0.5
        weights = [weight(abs(centre - j)) for j in range(len(table))]
        for share, row in zip(weights, table, strict=True):
            out[i] += share / math.fsum(weights) * row
    return out
