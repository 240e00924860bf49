"""The rivals' convolutions as products of matrices, which a CPU does faster.

With XLA's own, a comparison at equal time would measure little but that slowness.
"""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp


def as_products() -> ExitStack:
    """A context in which Equinox's and pdequinox's layers trace `convolve`."""
    stack, lax = ExitStack(), SimpleNamespace(conv_general_dilated=convolve)
    for module in "equinox.nn._conv", "pdequinox.conv._conv":
        stack.enter_context(mock.patch(f"{module}.lax", lax))
    return stack


def convolve(
    lhs: jax.Array,
    rhs: jax.Array,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    **others: Any,
) -> jax.Array:
    """`jax.lax.conv_general_dilated`, which still does groups and dilated kernels."""
    outputs, _, *kernel = rhs.shape
    if max(*others["rhs_dilation"], others["feature_group_count"]) > 1:
        usual = lhs, rhs, window_strides, padding, lhs_dilation
        return jax.lax.conv_general_dilated(*usual, **others)
    gaps = [(*x, n - 1) for x, n in zip(padding, lhs_dilation or [1] * len(kernel), strict=True)]
    x = jax.lax.pad(lhs, 0.0, [(0, 0, 0), (0, 0, 0), *gaps]).swapaxes(0, 1)
    first, *rest = (
        [slice(i, length - taps + 1 + i, stride) for i in range(taps)]
        for length, taps, stride in zip(x.shape[2:], kernel, window_strides, strict=True)
    )
    # The first axis's taps are gathered before the product, and the others are added up after it.
    rows = jnp.stack([x[:, :, tap] for tap in first], axis=1)
    matrix = rhs.reshape(outputs, -1, len(taps := [*itertools.product(*rest)])).transpose(2, 0, 1)
    # With a matrix for each example, `vmap` leaves the batch first and transposes nothing.
    matrix += 0 * jax.lax.stop_gradient(lhs.ravel()[0])
    parts = jax.lax.collapse(matrix, 0, 2) @ rows.reshape(matrix.shape[-1], -1)
    parts = parts.reshape(len(taps), outputs, *rows.shape[2:])
    return jnp.swapaxes(sum(parts[i, ..., *tap] for i, tap in enumerate(taps)), 0, 1)
