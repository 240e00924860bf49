"""Smoothing before a map is subsampled."""

import jax

from shiftjax.ops.arrays import Map, check_floating
from shiftjax.ops.boundaries import Boundary, circular_axes, pad_axis


def low_pass(x: Map, *, boundary: Boundary = "circular") -> Map:
    """Filters with the 3×3 binomial kernel, [1, 2, 1] / 4 along each axis.

    Zeros lie beyond an open border.

    Example:
        >>> import jax.numpy as jnp
        >>> low_pass(jnp.array([4.0, 0, 0, 0]).reshape(1, 1, 4, 1)).ravel().tolist()
        [2.0, 1.0, 0.0, 1.0]
    """
    check_floating(x)
    # Slices and sums, because XLA's depthwise convolution is slow on CPU.
    for axis, wraps in enumerate(circular_axes(boundary)):
        padded = pad_axis(x, axis, (1, 1), "wrap" if wraps else "constant")
        before = jax.lax.slice_in_dim(padded, 0, -2, axis=axis + 1)
        after = jax.lax.slice_in_dim(padded, 2, None, axis=axis + 1)
        x = 0.5 * x + 0.25 * (before + after)
    return x
