"""A-WSA and A-RPE: attention within windows."""

import functools

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from shiftjax import ops
from shiftjax.errors import UsageError, check_integer
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.records import record
from shiftjax.layers.standard import Initializer, weight_init
from shiftjax.ops.arrays import Map, Offset, Pair, as_pair, check_floating, extent, widen
from shiftjax.ops.boundaries import circular_axes

# What the published Swin adds to the logits of masked pairs.
_MASK_PENALTY = -100.0


class WindowGrid(nn.Module):
    """Chooses a window offset for several attention layers to share. It has no parameters.

    Attributes:
        window: The size of a window.
        policy: Its `adaptive_windows` switches the choice on.
    """

    window: int | Pair = 7
    policy: GridPolicy = GridPolicy()

    def __call__(self, x: Map) -> Offset | None:
        """Returns the offset of `ops.select_window_offset`, or None if the grid is fixed."""
        if not self.policy.adaptive_windows or all(ops.Windows(extent(x), self.window).spans):
            return None
        selection = ops.select_window_offset(
            x, self.window, boundary=self.policy.boundary, criterion=self.policy.criterion
        )
        return record(self, selection)


class RelativePositionBias(nn.Module):
    """A learned attention bias for each distance: `bias[i, j] = B[p_i - p_j]`.

    Along a circular axis that one window spans, no choice of grid can follow a shift, so there the
    distance wraps (A-RPE). Everywhere else this is Swin's ordinary bias, from the same table.

    Attributes:
        num_heads: The number of attention heads.
        window: The size of a window.
        policy: Its `circular_positions` switches the wrapping on.
        table_init: Draws B.
    """

    num_heads: int
    window: int | Pair = 7
    policy: GridPolicy = GridPolicy()
    table_init: Initializer = weight_init

    @nn.compact
    def __call__(self, map_size: Pair) -> Float[Array, "heads tokens tokens"]:
        """Returns the bias within one window of a token map of this height and width."""
        rows, columns = as_pair("window", self.window)
        shape = ((2 * rows - 1) * (2 * columns - 1), self.num_heads)
        table = self.param("table", self.table_init, shape, jnp.float32)

        windows = ops.Windows(map_size, self.window)
        boundary = [
            "circular" if self.policy.circular_positions and wraps and spans else "open"
            for wraps, spans in zip(circular_axes(self.policy.boundary), windows.spans, strict=True)
        ]
        index = ops.relative_position_index(windows.size, self.window, boundary=boundary)
        return jnp.asarray(table).T[:, index]


class WindowAttention(nn.Module):
    """Self-attention within windows, on the grid whose windows score highest.

    Every token comes back in its own place, so the output moves with the input.

    Attributes:
        num_heads: The number of attention heads. It must divide the width of a token.
        window: The size of a window.
        shifted: Whether the grid moves on by half a window, as in every second Swin block.
        policy: Its `adaptive_windows` switches the choice on, and `circular_positions` A-RPE.
        dtype: The dtype of the computation. Parameters, scores and the softmax stay in float32.
        kernel_init: Draws the projections.
        table_init: Draws the position table.

    Example:
        >>> x = jax.random.normal(jax.random.key(0), (2, 8, 8, 16))
        >>> layer = WindowAttention(num_heads=2, window=4)
        >>> y, variables = layer.init_with_output(jax.random.key(1), x)
        >>> moved = layer.apply(variables, jnp.roll(x, 1, axis=2))
        >>> bool(jnp.allclose(moved, jnp.roll(y, 1, axis=2), atol=1e-6))
        True
    """

    num_heads: int
    window: int | Pair = 7
    shifted: bool = False
    policy: GridPolicy = GridPolicy()
    dtype: DTypeLike = jnp.float32
    kernel_init: Initializer = weight_init
    table_init: Initializer = weight_init

    @nn.compact
    def __call__(self, x: Map, offset: Offset | None = None) -> Map:
        """Attends within windows. A given offset, such as `WindowGrid`'s, is used as it is."""
        check_floating(x)
        width = x.shape[-1]
        check_heads(self.num_heads, width)
        if offset is None:
            offset = WindowGrid(self.window, self.policy, name="grid")(x)

        windows = ops.Windows(extent(x), self.window, self.policy.boundary, self.shifted)
        dense = functools.partial(nn.Dense, dtype=self.dtype, kernel_init=self.kernel_init)
        qkv = dense(3 * width, name="qkv")(windows.split(x, offset))
        q, k, v = einops.rearrange(qkv, "b w t (n h d) -> n b w h t d", n=3, h=self.num_heads)

        positions = RelativePositionBias(
            self.num_heads, self.window, self.policy, self.table_init, name="positions"
        )
        logits = widen(jnp.einsum("bwhqd,bwhkd->bwhqk", q * q.shape[-1] ** -0.5, k))
        logits += positions(extent(x))[None, None]
        if (mask := windows.mask(offset)) is not None:
            logits += jnp.where(mask, 0.0, _MASK_PENALTY)[:, :, None]
        weights = jax.nn.softmax(logits).astype(self.dtype)

        y = einops.rearrange(weights @ v, "b w h t d -> b w t (h d)")
        return dense(width, name="output")(windows.join(y, offset))


def check_heads(num_heads: int, width: int) -> None:
    """Raises unless the heads can share a token evenly."""
    check_integer("num_heads", num_heads)
    if width % num_heads:
        raise UsageError(f"{num_heads} heads do not divide a width of {width}.")
