"""Cutting maps into patches, on a grid that the content chooses."""

import functools
from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shiftjax.ops.arrays import Map, Offset, Pair, as_offset, as_pair, extent
from shiftjax.ops.boundaries import Boundary, circular_axes, pad_axis
from shiftjax.ops.convolution import check_kernel, check_whole_patch, low_pass
from shiftjax.ops.responses import norms_by_taps, respond, suits_taps
from shiftjax.ops.selection import Criterion, Selection, select_offset
from shiftjax.ops.sharding import explicit_axes
from shiftjax.ops.shifting import align, check_fill, shift


@explicit_axes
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
        x: The maps to cut, `(batch, height, width, channels)`.
        size: The size of a patch.
        offset: Where the grid starts, `(batch, 2)`. None is the fixed grid, and costs no gather.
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


def overlap_add(
    patches: Float[Array, "batch rows columns patch_height patch_width channels"],
    stride: Pair,
    offset: Offset | None,
    *,
    padding: Pair,
    size: Pair,
    boundary: Boundary,
) -> Float[Array, "batch height width channels"]:
    """Sums patches into maps of this size. Patch i starts at `offset + stride * i - padding`.

    Those are the windows of `convolve`. A patch must be a whole number of strides.
    """
    circular = circular_axes(boundary)
    x = einops.rearrange(
        patches, "b h w (m p) (n q) c -> m n b (h p) (w q) c", p=stride[0], q=stride[1]
    )
    for axis, (wraps, step) in enumerate(zip(circular, stride, strict=True)):
        along, beyond = axis - 3, (len(x) - 1) * step
        if wraps:
            parts = [jnp.roll(y, i * step - padding[axis], along) for i, y in enumerate(x)]
        else:
            parts = [pad_axis(y, axis, (i * step, beyond - i * step)) for i, y in enumerate(x)]
        x = functools.reduce(jnp.add, parts)
        # A circle closes at its true length. An open axis is cut only after it has moved.
        x = pad_axis(x, axis, (0, max(size[axis] - x.shape[along], 0)))
        x = jax.lax.slice_in_dim(x, 0, size[axis] if wraps else None, axis=x.ndim + along)
    top, left = (0 if wraps else back for wraps, back in zip(circular, padding, strict=True))
    if offset is not None:
        x = shift(x, jnp.array([[top, left]]) - as_offset(offset, x.shape[0]), boundary=boundary)
        top = left = 0
    x = jnp.pad(x, [(0, 0), (0, top), (0, left), (0, 0)])
    return x[:, top : top + size[0], left : left + size[1]]


@explicit_axes
def select_patch_offset(
    x: Map,
    kernel: Float[Array, "patch_height patch_width *features"],
    stride: int | Pair | None = None,
    *,
    padding: int | Pair = 0,
    boundary: Boundary = "circular",
    criterion: Criterion = "peak",
) -> Selection:
    """Returns each example's patch offset and its margin, by `argmax over m of F(X(m) E)`.

    X(m) is `x` shifted by m and cut into patches. Projecting at every offset is one convolution of
    stride 1, so the cost grows with the kernel's features: pass a few of them to score cheaply.

    Args:
        x: The maps to cut, `(batch, height, width, channels)`.
        kernel: The projection E, full or depthwise as in `convolve`.
        stride: The spacing of the patches. The default is their size.
        padding: How far a patch reaches back, as in `convolve`.
        boundary: Whether each axis wraps.
        criterion: F, as in `select_offset`.

    Example:
        >>> x = jnp.array([0.0, 1, 1, 0]).reshape(1, 1, 4, 1)
        >>> select_patch_offset(x, jnp.ones((1, 2, 1))).offset.tolist()
        [[0, 1]]
    """
    check_kernel(x, kernel, padding := as_pair("padding", padding, minimum=0))
    size = kernel.shape[0], kernel.shape[1]
    strides = list(as_pair("stride", size if stride is None else stride))
    circular, margins = circular_axes(boundary), [((0, 0), "constant")] * 2
    for axis, (wraps, back) in enumerate(zip(circular, padding, strict=True)):
        if wraps:
            margins[axis] = (back, size[axis] - 1 - back), "wrap"
        elif extent(x)[axis] < size[axis]:  # no patch lies inside, so there is nothing to choose by
            margins[axis], strides[axis] = ((back, back), "constant"), 1
    lengths = [length + sum(widths) for length, (widths, _) in zip(extent(x), margins, strict=True)]
    check_whole_patch(lengths, size, x.shape)
    x, kernel = jax.lax.stop_gradient((x, kernel))
    grid = strides[0], strides[1]

    def select(form: Callable[..., Array], x: Array, kernel: Array) -> Selection:
        responses = form(x, kernel, tuple(margins))
        for axis, (length, step) in enumerate(zip(extent(responses), grid, strict=True)):
            if not circular[axis] and padding[axis] % step and length >= step:
                # The first patch inside belongs to offset `padding`. Put one of offset zero first.
                whole = jax.lax.slice_in_dim(responses, 0, length - length % step, axis=axis + 1)
                responses = jnp.roll(whole, padding[axis], axis=axis + 1)
        return select_offset(responses, grid, boundary=boundary, criterion=criterion)

    usual = functools.partial(select, functools.partial(respond, as_norms=not callable(criterion)))
    if callable(criterion) or not suits_taps(kernel):
        offset, margin = usual(x, kernel)
    else:
        on_gpu = functools.partial(select, norms_by_taps)
        offset, margin = jax.lax.platform_dependent(x, kernel, cuda=on_gpu, default=usual)
    if any(padding):
        # Patches that already reach back lose less content if an even stride leans positive.
        leans = (2 * offset == -jnp.array([grid])) & (jnp.array([padding]) > 0)
        offset = jnp.where(leans, -offset, offset)
    return Selection(offset, margin)


def select_filtered_offset(x: Map, filtered: Map, kernel: Array) -> Selection:
    """`select_patch_offset(filtered, kernel)` on a torus, where `filtered` is `low_pass(x)`.

    The filter commutes with the kernel. A GPU filters the few responses instead, so that the
    filtered maps are written out only once, as patches.
    """
    size = kernel.shape[0], kernel.shape[1]

    def filter_last(x: Array, _: Array, kernel: Array) -> Selection:
        margins = tuple(((0, side - 1), "wrap") for side in size)
        return select_offset(low_pass(respond(x, kernel, margins, as_norms=False)), size)

    return jax.lax.platform_dependent(
        *jax.lax.stop_gradient((x, filtered, kernel)),
        cuda=filter_last,
        default=lambda _, filtered, kernel: select_patch_offset(filtered, kernel),
    )
