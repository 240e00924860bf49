"""Cutting token maps into attention windows, on a grid that the content chooses."""

import dataclasses
from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Map, Offset, Pair, as_offset, as_pair, extent, stored_on_gpu, widen
from shiftjax.ops.boundaries import Axes, Boundary, circular_axes, open_axes
from shiftjax.ops.selection import Criterion, Selection, select_offset
from shiftjax.ops.sharding import explicit_axes
from shiftjax.ops.shifting import align, shift


@dataclasses.dataclass(frozen=True)
class Windows:
    """The division of token maps `(batch, height, width, channels)` into attention windows.

    Attributes:
        extent: The height and width of the map.
        window: The largest window. It shrinks to fit a shorter axis.
        boundary: Whether each axis wraps.
        shifted: Whether the grid moves on by half a window, as in every second Swin block.
        shift_first: Whether it moves before the map is padded to whole windows, as in timm. The
            mask stays that of the published order.
        whole: Whether the window keeps its size, and still shifts, along a shorter open axis.

    Example:
        >>> x, offset = jnp.arange(4.0).reshape(1, 1, 4, 1), jnp.array([[0, 1]])
        >>> windows = Windows(extent=(1, 4), window=2)
        >>> windows.split(x, offset)[0, :, :, 0].tolist()
        [[1.0, 2.0], [3.0, 0.0]]
        >>> windows.join(windows.split(x, offset), offset).ravel().tolist()
        [0.0, 1.0, 2.0, 3.0]
    """

    extent: Pair
    window: int | Pair
    boundary: Boundary = "circular"
    shifted: bool = False
    shift_first: bool = False
    whole: bool = False

    @property
    def size(self) -> Pair:
        """The height and width of one window."""
        axes = zip(self.extent, as_pair("window", self.window), self._stays_whole, strict=True)
        rows, columns = (side if whole else min(length, side) for length, side, whole in axes)
        return rows, columns

    @property
    def spans(self) -> Axes:
        """Whether one window covers each axis, leaving no grid to choose there."""
        return self.size[0] >= self.extent[0], self.size[1] >= self.extent[1]

    @explicit_axes
    def split(
        self, x: Map, offset: Offset | None = None
    ) -> Float[Array, "batch windows tokens channels"]:
        """Cuts `x` on the grid that starts at `offset`, padding it with zeros to whole windows."""
        if extent(x) != tuple(self.extent):
            raise UsageError(f"These windows are for maps of {self.extent}, got shape {x.shape}.")
        before, after = self._shifts
        x = align(_static_shift(x, before), offset, self.size, self.boundary, fill=None)
        return self._cut(_static_shift(x, after))

    @explicit_axes
    def join(
        self, windows: Float[Array, "batch windows tokens channels"], offset: Offset | None = None
    ) -> Map:
        """Undoes `split`: every token returns to its place."""
        (height, width), (rows, columns) = self.extent, self.size
        pattern = "b (h w) (p q) c -> b (h p) (w q) c"
        x = einops.rearrange(windows, pattern, h=self._padded[0] // rows, p=rows, q=columns)
        before, after = ((-down, -right) for down, right in self._shifts)
        x = _static_shift(x, after)
        if offset is not None:
            wrap_rows, wrap_columns = circular_axes(self.boundary)
            x = x[:, : height if wrap_rows else None, : width if wrap_columns else None]
            x = shift(x, -as_offset(offset, x.shape[0]))
        return _static_shift(x[:, :height, :width], before)

    @explicit_axes
    def mask(self, offset: Offset | None = None) -> Bool[Array, "_ windows tokens tokens"] | None:
        """Tells which pairs in a window are not parted by an open border, or None if all are."""
        is_open = open_axes(self.boundary)
        moves = [offset is not None or half > 0 for half in self._half_window]
        if not any(ends and moved for ends, moved in zip(is_open, moves, strict=True)):
            return None
        start = jnp.array([self._half_window]) + (0 if offset is None else jnp.asarray(offset))
        # Two tokens are true neighbours if they wrapped round the map equally often.
        rows, columns = (
            is_open[axis] * ((start[:, axis, None] + jnp.arange(length)[None]) // length)
            for axis, length in enumerate(self._padded)
        )
        region = self._cut((2 * rows[:, :, None] + columns[:, None, :])[..., None])
        return region == region.swapaxes(-1, -2)

    @property
    def _stays_whole(self) -> Axes:
        return open_axes(self.boundary) if self.whole else (False, False)

    @property
    def _padded(self) -> Pair:
        rows, columns = (n + -n % side for n, side in zip(self.extent, self.size, strict=True))
        return rows, columns

    @property
    def _half_window(self) -> Pair:
        rows, columns = (
            side // 2 if self.shifted and (whole or not spans) else 0
            for side, spans, whole in zip(self.size, self.spans, self._stays_whole, strict=True)
        )
        return rows, columns

    @property
    def _shifts(self) -> tuple[Pair, Pair]:
        """How far the grid moves before the padding, and after it."""
        return (self._half_window, (0, 0)) if self.shift_first else ((0, 0), self._half_window)

    def _cut(self, x: Array) -> Array:
        rows, columns = self.size
        return einops.rearrange(x, "b (h p) (w q) c -> b (h w) (p q) c", p=rows, q=columns)


def roll_ahead(x: Array, offset: Offset) -> Array:
    """Rolls a torus to its windows' offset once, so that each layer can cut it on the fixed grid.

    A GPU leaves it where it is. There a layer's roll joins the copy that cuts the windows.
    """
    return jax.lax.platform_dependent(x, offset, cuda=lambda x, _: x, default=shift)


def after_roll_ahead(step: Callable[..., Array], x: Array, offset: Offset | None) -> Array:
    """Applies `Windows.split` or `Windows.join` with what `roll_ahead` has left of the offset."""
    return jax.lax.platform_dependent(x, offset, cuda=step, default=lambda x, _: step(x))


def _static_shift(x: Array, offset: Pair) -> Array:
    return jnp.roll(x, (-offset[0], -offset[1]), axis=(1, 2)) if any(offset) else x


@explicit_axes
def select_window_offset(
    x: Map,
    window: int | Pair,
    *,
    boundary: Boundary = "circular",
    criterion: Criterion = "peak",
) -> Selection:
    """Returns each example's window offset and its margin, by `argmax over m of G(v(m))`.

    v(m) holds the mean token norm of each window of `x` shifted by m. The norm is ℓ1, because a
    LayerNorm leaves all tokens the same ℓ2 norm. An axis that one window spans gets offset zero.
    Along a circular axis that the window does not divide, single tokens are scored, and the
    offset brings the strongest to the centre.

    Args:
        x: The token maps, `(batch, height, width, channels)`.
        window: The size of a window.
        boundary: Whether each axis wraps.
        criterion: G, as in `select_offset`. It sees one channel.

    Example:
        >>> x = jnp.array([0.0, 1, 1, 0]).reshape(1, 1, 4, 1)
        >>> select_window_offset(x, 2).offset.tolist()
        [[0, 1]]
    """
    windows = Windows(extent(x), window, boundary)
    norms = jnp.sum(jnp.abs(widen(jax.lax.stop_gradient(x))), axis=-1, keepdims=True)
    norms = stored_on_gpu(norms)  # so that they can share a kernel with the next norm's sums

    kernel, stride, tiles = [], [], []
    for axis, wraps in enumerate(circular_axes(boundary)):
        side, divides = windows.size[axis], windows.extent[axis] % windows.size[axis] == 0
        if windows.spans[axis]:
            norms, side = jnp.mean(norms, axis=axis + 1, keepdims=True), 1
        kernel.append(1 if wraps and not divides else side)
        stride.append(side)
        tiles.append(windows.spans[axis] or (wraps and divides))

    means = _sliding_mean(norms, (kernel[0], kernel[1]), boundary)
    grid = (stride[0], stride[1])
    if criterion == "l2" and all(tiles):
        return _select_by_spread(means, grid, boundary)
    return select_offset(means, grid, boundary=boundary, criterion=criterion)


def _sliding_mean(x: Array, kernel: Pair, boundary: Boundary) -> Array:
    axes = zip(kernel, circular_axes(boundary), strict=True)
    ends = [(0, side - 1 if wraps else 0) for side, wraps in axes]  # so that it fits everywhere
    x = jnp.pad(x, [(0, 0), *ends, (0, 0)], mode="wrap")
    sums = jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, *kernel, 1), (1, 1, 1, 1), "VALID")
    return sums / (kernel[0] * kernel[1])


def _select_by_spread(means: Array, stride: Pair, boundary: Boundary) -> Selection:
    """The ℓ2 choice, for windows that cover every token once at every offset.

    Their average is then the same at every offset. Taking it out keeps the winner, and keeps the
    small differences between offsets from being rounded away.
    """
    spread = means - jnp.mean(means, axis=(1, 2), keepdims=True)
    offset, margin = select_offset(spread, stride, boundary=boundary, criterion="l2")
    # Rounding errors grow with the means and not with their spread, so measure the lead by those.
    small, large = (jnp.sum(jnp.square(y), axis=(1, 2, 3)) for y in (spread, means))
    share = jnp.sqrt(small / jnp.maximum(large, jnp.finfo(large.dtype).tiny))
    return Selection(offset, jnp.where(jnp.isinf(margin), margin, margin * share))
