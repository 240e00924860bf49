"""Cutting maps into patches, on a grid that the content chooses."""

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Map, Offset, Pair, as_pair, check_floating, extent, widen
from shiftjax.ops.boundaries import Boundary, wrap_end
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
    """Cuts patches on the grid that starts at `offset`, padding the last ones with zeros.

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
    kernel: Float[Array, "patch_height patch_width channels features"],
    stride: int | Pair | None = None,
    *,
    boundary: Boundary = "circular",
    criterion: Criterion = "peak",
) -> Selection:
    """Chooses the patch grid by `argmax over m of F(X(m) E)`.

    X(m) is `x` shifted by m and cut into patches. Projecting at every offset is one convolution of
    stride 1, so the cost grows with the kernel's features: pass a few of them to score cheaply.

    Args:
        x: The maps to cut.
        kernel: The projection E.
        stride: The spacing of the patches. The default is their size.
        boundary: Whether each axis wraps.
        criterion: F, as in `select_offset`.
    """
    check_floating(x)
    if kernel.ndim != 4 or kernel.shape[2] != x.shape[3]:
        raise UsageError(
            f"Expected a kernel of shape (rows, columns, {x.shape[3]}, features), "
            f"got {kernel.shape}."
        )
    size = kernel.shape[0], kernel.shape[1]
    x = wrap_end(widen(jax.lax.stop_gradient(x)), size, boundary)
    if any(length < side for length, side in zip(extent(x), size, strict=True)):
        raise UsageError(f"Expected at least one whole patch of size {size}, got shape {x.shape}.")
    responses = jax.lax.conv_general_dilated(
        x,
        jnp.asarray(jax.lax.stop_gradient(kernel), x.dtype),
        window_strides=(1, 1),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        # By default TPUs and GPUs round the operands to far fewer bits than float32 has.
        precision=jax.lax.Precision.HIGHEST,
    )
    stride = size if stride is None else stride
    return select_offset(responses, stride, boundary=boundary, criterion=criterion)
