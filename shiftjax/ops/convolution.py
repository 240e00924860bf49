"""Overlapping windows at a stride, on a grid that starts at any offset."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Map, Offset, Pair, as_pair, check_floating, extent
from shiftjax.ops.boundaries import Boundary, boundary_pair, circular_axes, pad_to_multiple
from shiftjax.ops.depthwise import depthwise, taps
from shiftjax.ops.sharding import explicit_axes
from shiftjax.ops.shifting import check_fill, shift, wrap


@explicit_axes
def convolve(
    x: Map,
    kernel: Float[Array, "kernel_height kernel_width *features"],
    stride: int | Pair,
    offset: Offset | None = None,
    *,
    padding: int | Pair = 0,
    boundary: Boundary = "circular",
    fill: str = "zeros",
) -> Float[Array, "batch rows columns _"]:
    """Returns a strided convolution whose window i starts at `offset + stride * i - padding`.

    At offset zero on an open axis this is PyTorch's convolution. A circular axis of length n
    gives `ceil(n / stride)` windows, whatever the padding. The result is
    `(batch, rows, columns, features)`, and a depthwise kernel keeps the channels.

    Args:
        x: `(batch, height, width, channels)`. The result has its dtype.
        kernel: `(rows, columns, channels, features)`, or `(rows, columns, channels)` to filter
            each channel alone.
        stride: The spacing of the windows.
        offset: Where the grid starts, `(batch, 2)`. None is the fixed grid.
        padding: How far a window reaches back.
        boundary: Whether each axis wraps.
        fill: What the offset moves in at an open border: `"zeros"` or `"reflect"`.

    Example:
        >>> x, box = jnp.array([1.0, 2, 4, 8]).reshape(1, 1, 4, 1), jnp.ones((3, 3, 1))
        >>> options = {"padding": 1, "boundary": ("open", "circular")}
        >>> convolve(x, box, 2, **options).ravel().tolist()
        [11.0, 14.0]
        >>> convolve(x, box, 2, jnp.array([[0, 1]]), **options).ravel().tolist()
        [7.0, 13.0]
    """
    check_kernel(x, kernel, padding := as_pair("padding", padding, minimum=0))
    check_fill(fill)
    size, stride = (kernel.shape[0], kernel.shape[1]), as_pair("stride", stride)
    if offset is not None and fill == "reflect" and not all(circular_axes(boundary)):
        x, offset = shift(x, offset, boundary=boundary, fill=fill), None
    framed = _frame(x, size, stride, padding, offset, boundary_pair(boundary))
    is_padded = any(padding) and offset is None and not any(circular_axes(boundary))
    return correlate(framed, kernel, stride, is_padded=is_padded)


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


@functools.partial(jax.jit, static_argnames=("stride", "boundary"))
def max_pool(
    x: Map, stride: int, offset: Offset | None, *, boundary: Boundary
) -> Float[Array, "batch rows columns channels"]:
    """The maximum of each 3×3 window, on the grid of a convolution with a padding of one."""
    framed, inside = (
        _frame(y, (3, 3), (stride, stride), (1, 1), offset, boundary_pair(boundary))
        for y in (x, jnp.ones_like(x[..., :1]))
    )
    # An axis at a time, which halves the cost of the gradient.
    rows = functools.reduce(
        jnp.maximum, taps(jnp.where(inside > 0, framed, -jnp.inf), (3, 1), (stride, 1))
    )
    return functools.reduce(jnp.maximum, taps(rows, (1, 3), (1, stride)))


def check_kernel(x: Array, kernel: Array, padding: Pair) -> None:
    """Raises unless `kernel` can slide over `x` with this padding."""
    check_floating(x)
    if kernel.ndim not in (3, 4) or kernel.shape[2] != x.shape[3]:
        raise UsageError(
            f"Expected a kernel of shape (rows, columns, {x.shape[3]}, features), "
            f"or a depthwise one without the features, got {kernel.shape}."
        )
    if np.greater_equal(padding, kernel.shape[:2]).any():
        raise UsageError(
            f"Expected a padding below the kernel's {kernel.shape[:2]}, got {padding}."
        )


def correlate(
    x: Array,
    kernel: Array,
    stride: Pair,
    precision: jax.lax.Precision | None = None,
    *,
    is_padded: bool = False,
) -> Array:
    """Applies a full or depthwise kernel wherever it fits wholly inside `x`.

    `is_padded` says that `x` comes straight from a padding with zeros. It changes only the speed.
    """
    kernel, size = jnp.asarray(kernel, x.dtype), (kernel.shape[0], kernel.shape[1])
    check_whole_patch(extent(x), size, x.shape)
    if kernel.ndim == 3:
        return depthwise(x, kernel, stride)

    def plain(x: Array, kernel: Array, below: int = 0) -> Array:
        margins, layout = [(0, below), (0, 0)], ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, stride, margins, dimension_numbers=layout, precision=precision
        )

    def with_spare_row(x: Array, kernel: Array) -> Array:
        return plain(x, kernel, below=stride[0])[:, :-1]

    if is_padded:
        return plain(x, kernel)
    # On CPU, XLA runs a convolution up to twice as fast if it has some padding.
    return jax.lax.platform_dependent(x, kernel, cpu=with_spare_row, default=plain)


def check_whole_patch(lengths: Sequence[int], size: Pair, shape: Sequence[object]) -> None:
    """Raises unless a patch fits in these lengths, which an input of this shape has led to."""
    if any(length < side for length, side in zip(lengths, size, strict=True)):
        raise UsageError(f"Expected at least one whole patch of size {size}, got shape {shape}.")


@functools.partial(jax.jit, static_argnames=("size", "stride", "padding", "boundary"))
def _frame(
    x: Array, size: Pair, stride: Pair, padding: Pair, offset: Offset | None, boundary: Boundary
) -> Array:
    """Shifts and pads `x` so that the windows are those that fit inside it, from its corner on."""
    circular = circular_axes(boundary)
    wrapped = [
        (back, max(side - step - back, 0)) if wraps else (0, 0)
        for side, step, back, wraps in zip(size, stride, padding, circular, strict=True)
    ]
    if all(circular) and not np.mod(extent(x), stride).any():
        return wrap(x, wrapped, offset)
    # Zeros come before the shift, which would otherwise drop what the first window reaches back to.
    zeros = [(0, 0) if wraps else (n, n) for n, wraps in zip(padding, circular, strict=True)]
    x = jnp.pad(x, [(0, 0), *zeros, (0, 0)])
    if offset is not None:
        x = shift(x, offset, boundary=boundary)
    return jnp.pad(pad_to_multiple(x, stride, circular), [(0, 0), *wrapped, (0, 0)], mode="wrap")
