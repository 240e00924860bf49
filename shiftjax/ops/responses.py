"""How strongly a kernel responds at every position, for scoring. There is no gradient."""

import functools
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shiftjax.ops.arrays import Pair, extent
from shiftjax.ops.boundaries import pad_axis
from shiftjax.ops.convolution import correlate
from shiftjax.ops.shifting import wrap

# By default TPUs and GPUs round the operands to far fewer bits than float32 has.
_EXACT = jax.lax.Precision.HIGHEST
_WIDE = 128  # the columns at which a matrix product starts to run well
_BLOCK = 4


@functools.partial(jax.jit, static_argnames=("margins", "as_norms"))
def respond(
    x: Array, kernel: Array, margins: Sequence[tuple[Pair, str]], *, as_norms: bool
) -> Array:
    """A convolution of stride 1. For a few features, it is arranged as a wider product.

    Args:
        x: The maps.
        kernel: Full or depthwise, as in `convolve`.
        margins: For each axis, the widths and the mode of its padding.
        as_norms: Whether the ℓ2 norm of each response, in one channel, is enough.
    """
    kernel, size, features = kernel.astype(x.dtype), kernel.shape[:2], kernel.shape[-1]

    def padded(y: Array) -> Array:
        if all(mode == "wrap" for _, mode in margins):
            return wrap(y, [widths for widths, _ in margins])
        for axis, (widths, mode) in enumerate(margins):
            y = pad_axis(y, axis, widths, mode)
        return y

    if kernel.ndim == 3:
        x = padded(x)
        responses = sum(
            _tap(x, size, i, j) * kernel[None, None, None, i, j] for i, j in np.ndindex(size)
        )
    elif x.shape[3] >= features and size[0] * size[1] * features <= _WIDE:
        # All places of the kernel are applied to each token at once, and then moved and added.
        parts = padded(
            jnp.dot(x, einops.rearrange(kernel, "p q c f -> c (p q f)"), precision=_EXACT)
        )
        parts_by_place = zip(np.ndindex(size), jnp.split(parts, size[0] * size[1], 3), strict=True)
        responses = sum(_tap(part, size, *place) for place, part in parts_by_place)
    elif as_norms and _BLOCK**2 * features <= _WIDE:
        return _norms_by_blocks(padded(x), kernel)
    else:
        responses = correlate(padded(x), kernel, (1, 1), _EXACT)
    return jnp.asarray(responses)


def _tap(x: Array, size: Sequence[int], row: int, column: int) -> Array:
    height, width = extent(x)
    return x[:, row : height - size[0] + 1 + row, column : width - size[1] + 1 + column]


def _norms_by_blocks(x: Array, kernel: Array) -> Array:
    """One strided convolution gives a whole block of positions, from moved copies of the kernel."""
    rows, columns = (n - side + 1 for n, side in zip(extent(x), kernel.shape[:2], strict=True))
    x = jnp.pad(x, [(0, 0), (0, -rows % _BLOCK), (0, -columns % _BLOCK), (0, 0)])
    copies = [
        jnp.pad(kernel, [(i, _BLOCK - 1 - i), (j, _BLOCK - 1 - j), (0, 0), (0, 0)])
        for i, j in np.ndindex(_BLOCK, _BLOCK)
    ]
    wide = einops.rearrange(copies, "n p q c f -> p q c (f n)")
    responses = correlate(x, wide, (_BLOCK, _BLOCK), _EXACT)
    energy = einops.reduce(jnp.square(responses), "b h w (f n) -> b h w n", "sum", n=_BLOCK**2)
    norms = einops.rearrange(jnp.sqrt(energy), "b h w (i j) -> b (h i) (w j) 1", i=_BLOCK)
    return norms[:, :rows, :columns]
