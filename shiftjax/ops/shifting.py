"""The per-example shift that every layer uses."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Shaped

from shiftjax.errors import unknown
from shiftjax.ops.arrays import Offset, Pair, as_offset, extent
from shiftjax.ops.boundaries import Boundary, circular_axes, open_axes, pad_to_multiple
from shiftjax.ops.sharding import explicit_axes

_FILLS = ("zeros", "reflect")
_FEW_CHANNELS = 4


@explicit_axes
def shift(
    x: Shaped[Array, "batch height width channels"],
    offset: Offset,
    *,
    boundary: Boundary = "circular",
    fill: str = "zeros",
) -> Shaped[Array, "batch height width channels"]:
    """Returns the maps, each moved so that its offset becomes the first position.

    `out[b, i, j] = x[b, i + offset[b, 0], j + offset[b, 1]]`, which on circular axes is
    `jnp.roll` by minus the offset. The gradient of a circular shift needs no scatter.

    Args:
        x: The maps to move, `(batch, height, width, channels)`, of any dtype.
        offset: Any integers, `(batch, 2)`, or `(1, 2)` to move all examples alike.
        boundary: Whether each axis wraps.
        fill: What enters along an open axis: `"zeros"` or `"reflect"`.

    Example:
        >>> x = jnp.arange(4).reshape(1, 1, 4, 1)
        >>> shift(x, jnp.array([[0, 1]])).ravel().tolist()
        [1, 2, 3, 0]
        >>> shift(x, jnp.array([[0, 1]]), boundary="open", fill="reflect").ravel().tolist()
        [1, 2, 3, 2]
    """
    check_fill(fill)
    height, width = extent(x)
    x, offset = jnp.asarray(x), as_offset(offset, x.shape[0])
    wrap_rows, wrap_columns = circular_axes(boundary)
    if wrap_rows and wrap_columns:
        return _roll(x, offset)

    rows, columns = _positions(x, offset)
    if fill == "reflect":
        return _take(
            x,
            rows % height if wrap_rows else _reflect(rows, height),
            columns % width if wrap_columns else _reflect(columns, width),
        )
    row_inside = wrap_rows | ((rows >= 0) & (rows < height))
    column_inside = wrap_columns | ((columns >= 0) & (columns < width))
    inside = row_inside[:, :, None, None] & column_inside[:, None, :, None]
    return jnp.where(inside, _roll(x, offset), jnp.zeros((), x.dtype))


def check_fill(fill: str) -> None:
    if fill not in _FILLS:
        raise unknown("fill", fill, _FILLS)


def align(
    x: Array, offset: Offset | None, cell: Pair, boundary: Boundary, *, fill: str | None
) -> Array:
    """Shifts `x` by `offset` and pads it with zeros to a whole number of cells.

    An open axis is padded first, so that the padding stays at the true border. A circular axis is
    padded last, so that it wraps at its true length. With `fill=None` open axes wrap too.
    """
    x = pad_to_multiple(x, cell, open_axes(boundary))
    if offset is not None:
        x = shift(x, offset) if fill is None else shift(x, offset, boundary=boundary, fill=fill)
    return pad_to_multiple(x, cell)


def wrap(x: Array, margins: Sequence[Pair], offset: Offset | None = None) -> Array:
    """Rolls `x` by `offset`, and continues it round both axes by margins before and after."""
    # On CPU a pad would be fused into every reader of the result, with all that computes x. From
    # JAX 0.12 on so would a gather without the barrier. On a GPU that fusion is the quicker way,
    # and it is the pad that would be written out, once for each axis.
    return jax.lax.platform_dependent(
        x,
        cpu=lambda x: jax.lax.optimization_barrier(_wrap_by_gather(x, margins, offset)),
        cuda=lambda x: _wrap_without_scatter(x, margins, offset),
        default=lambda x: _wrap_by_pad(x, margins, offset),
    )


def _wrap_by_pad(x: Array, margins: Sequence[Pair], offset: Offset | None) -> Array:
    x = x if offset is None else shift(x, offset)
    return jnp.pad(x, [(0, 0), *margins, (0, 0)], mode="wrap")


def _wrap_by_gather(x: Array, margins: Sequence[Pair], offset: Offset | None) -> Array:
    start = jnp.zeros((x.shape[0], 2), jnp.int32)
    start += 0 if offset is None else as_offset(offset, x.shape[0])
    rows, columns = (
        (start[:, axis, None] + jnp.arange(-before, length + after)[None]) % length
        for axis, (length, (before, after)) in enumerate(zip(extent(x), margins, strict=True))
    )
    return _take_tokens(x, rows, columns)


_wrap_without_scatter = jax.custom_jvp(_wrap_by_gather, nondiff_argnums=(1,))


@_wrap_without_scatter.defjvp
def _wrap_jvp(margins: Sequence[Pair], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The gather's transpose is a scatter, and the pad's a sum of slices."""
    x, offset = primals
    return _wrap_without_scatter(x, margins, offset), _wrap_by_pad(tangents[0], margins, offset)


def _positions(x: Array, offset: Array) -> tuple[Array, Array]:
    height, width = extent(x)
    return offset[:, :1] + jnp.arange(height)[None], offset[:, 1:] + jnp.arange(width)[None]


def _reflect(positions: Array, length: int) -> Array:
    period = max(2 * (length - 1), 1)
    return jnp.minimum(positions % period, -positions % period)


def _take(x: Array, rows: Array, columns: Array) -> Array:
    if x.shape[-1] > _FEW_CHANNELS:
        return _take_tokens(x, rows, columns)
    # A GPU fuses lines into each reader of the result, where it would write gathered pixels out.
    return jax.lax.platform_dependent(
        x, rows, columns, cuda=_take_lines, tpu=_take_lines, default=_take_tokens
    )


def _take_lines(x: Array, rows: Array, columns: Array) -> Array:
    """A TPU fetches a whole tile for each pixel that it gathers, so it moves lines instead."""
    for index in (rows, columns):
        x = _gather(jax.lax.collapse(x, 2), index).reshape(x.shape).swapaxes(1, 2)
    return x


def _take_tokens(x: Array, rows: Array, columns: Array) -> Array:
    index = rows[:, :, None] * x.shape[2] + columns[:, None, :]
    tokens = _gather(jax.lax.collapse(x, 1, 3), jax.lax.collapse(index, 1))
    return tokens.reshape(x.shape[0], *index.shape[1:], x.shape[3])


def _gather(x: Array, index: Array) -> Array:
    # Unlike indexing with arange(batch), this needs no communication on a sharded batch.
    return jnp.take_along_axis(x, index[:, :, None], axis=1, mode="promise_in_bounds")


@jax.jit  # or each call outside jit would trace the solve anew
def _roll(x: Array, offset: Array) -> Array:
    height, width = extent(x)

    def roll(x: Array, offset: Array) -> Array:
        rows, columns = _positions(x, offset)
        return _take(x, rows % height, columns % width)

    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return roll(x, offset)
    # The transpose of a roll is the opposite roll, so the gradient needs no scatter. Posing the
    # roll as a linear solve tells JAX so and, unlike custom_vjp, keeps forward mode working.
    # A map without an inverse needs the larger system of `depthwise._with_transpose`.
    return jax.lax.custom_linear_solve(
        lambda y: roll(y, -offset),
        x,
        solve=lambda _, y: roll(y, offset),
        transpose_solve=lambda _, y: roll(y, -offset),
    )
