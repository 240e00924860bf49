"""Cutting maps into patches, on a grid that the content chooses."""

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shiftjax.ops.arrays import Map, Offset, Pair, as_pair, extent, widen
from shiftjax.ops.boundaries import Boundary, circular_axes
from shiftjax.ops.convolution import check_kernel, check_whole_patch
from shiftjax.ops.responses import respond
from shiftjax.ops.selection import Criterion, Selection, select_offset
from shiftjax.ops.shifting import align, check_fill


def patchify(
    x: Map,
    size: int | Pair,
    offset: Offset | None = None,
    *,
    boundary: Boundary = "circular",
    fill: str = "zeros",
) -> Float[Array, "batch rows columns patch_height patch_width channels"]:
    """Returns the patches on the grid that starts at `offset`, the last ones padded with zeros.

    Args:
        x: The maps to cut.
        size: The size of a patch.
        offset: Where the first patch starts. None is the fixed grid, and costs no gather.
        boundary: Whether each axis wraps.
        fill: What a patch sees beyond an open border: `"zeros"` or `"reflect"`.

    Example:
        >>> x = jnp.arange(4.0).reshape(1, 1, 4, 1)
        >>> patchify(x, (1, 2), jnp.array([[0, 1]])).reshape(2, 2).tolist()
        [[1.0, 2.0], [3.0, 0.0]]
    """
    check_fill(fill)
    rows, columns = size = as_pair("size", size)
    x = align(x, offset, size, boundary, fill=fill)
    return einops.rearrange(x, "b (h p) (w q) c -> b h w p q c", p=rows, q=columns)


def select_patch_offset(
    x: Map,
    kernel: Float[Array, "patch_height patch_width *features"],
    stride: int | Pair | None = None,
    *,
    padding: int = 0,
    boundary: Boundary = "circular",
    criterion: Criterion = "peak",
) -> Selection:
    """Returns each example's patch offset and its margin, by `argmax over m of F(X(m) E)`.

    X(m) is `x` shifted by m and cut into patches. Projecting at every offset is one convolution of
    stride 1, so the cost grows with the kernel's features: pass a few of them to score cheaply.

    Args:
        x: The maps to cut.
        kernel: The projection E, full or depthwise as in `convolve`.
        stride: The spacing of the patches. The default is their size.
        padding: How far a patch reaches back, as in `convolve`.
        boundary: Whether each axis wraps.
        criterion: F, as in `select_offset`.
    """
    check_kernel(x, kernel, padding)
    size = kernel.shape[0], kernel.shape[1]
    strides = list(as_pair("stride", size if stride is None else stride))
    circular, margins = circular_axes(boundary), [((0, 0), "constant")] * 2
    for axis, wraps in enumerate(circular):
        if wraps:
            margins[axis] = (padding, size[axis] - 1 - padding), "wrap"
        elif extent(x)[axis] < size[axis]:  # no patch lies inside, so there is nothing to choose by
            margins[axis], strides[axis] = ((padding, padding), "constant"), 1
    lengths = [length + sum(widths) for length, (widths, _) in zip(extent(x), margins, strict=True)]
    check_whole_patch(lengths, size, x.shape)
    x, kernel = jax.lax.stop_gradient((widen(x), kernel))
    responses = respond(x, kernel, tuple(margins), as_norms=not callable(criterion))

    for axis, (length, step) in enumerate(zip(extent(responses), strides, strict=True)):
        if not circular[axis] and padding % step and length >= step:
            # The first patch inside belongs to offset `padding`. Put one of offset zero first.
            whole = jax.lax.slice_in_dim(responses, 0, length - length % step, axis=axis + 1)
            responses = jnp.roll(whole, padding, axis=axis + 1)
    grid = strides[0], strides[1]
    offset, margin = select_offset(responses, grid, boundary=boundary, criterion=criterion)
    if padding:
        # Patches that already reach back lose less content if an even stride leans positive.
        offset = jnp.where(2 * offset == -jnp.array([grid]), -offset, offset)
    return Selection(offset, margin)
