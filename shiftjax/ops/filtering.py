"""Smoothing before a map is subsampled."""

import jax
import jax.numpy as jnp

from shiftjax.ops.arrays import Map, check_floating
from shiftjax.ops.boundaries import Boundary, circular_axes


def low_pass(x: Map, *, boundary: Boundary = "circular") -> Map:
    """Filters with the 3×3 binomial kernel, [1, 2, 1] / 4 along each axis.

    Zeros lie beyond an open border.

    Example:
        >>> low_pass(jnp.array([4.0, 0, 0, 0]).reshape(1, 1, 4, 1)).ravel().tolist()
        [2.0, 1.0, 0.0, 1.0]
    """
    check_floating(x)
    # Slices and sums, because XLA's depthwise convolution is slow on CPU.
    for axis, wraps in zip((1, 2), circular_axes(boundary), strict=True):
        widths = [(1, 1) if other == axis else (0, 0) for other in range(4)]
        padded = jnp.pad(x, widths, mode="wrap" if wraps else "constant")
        before = jax.lax.slice_in_dim(padded, 0, -2, axis=axis)
        after = jax.lax.slice_in_dim(padded, 2, None, axis=axis)
        x = 0.5 * x + 0.25 * (before + after)
    return x
