"""Smoothing before a map is subsampled."""

import jax.numpy as jnp

from shiftjax.ops.arrays import Map, check_floating
from shiftjax.ops.boundaries import Boundary
from shiftjax.ops.convolution import convolve
from shiftjax.ops.sharding import explicit_axes


@explicit_axes
def low_pass(x: Map, *, boundary: Boundary = "circular") -> Map:
    """Returns the maps filtered with the 3×3 binomial kernel, [1, 2, 1] / 4 along each axis.

    Args:
        x: `(batch, height, width, channels)`, which is also the result's shape.
        boundary: Whether each axis wraps. Zeros lie beyond an open border.

    Example:
        >>> low_pass(jnp.array([4.0, 0, 0, 0]).reshape(1, 1, 4, 1)).ravel().tolist()
        [2.0, 1.0, 0.0, 1.0]
    """
    check_floating(x)
    weights = jnp.array([0.25, 0.5, 0.25])
    kernel = jnp.broadcast_to(jnp.outer(weights, weights)[..., None], (3, 3, x.shape[3]))
    return convolve(x, kernel, 1, padding=1, boundary=boundary)
