"""Enlarging, cutting and warping a batch of images on the devices, as Pillow does for one.

The images of a batch share one array, `(batch, height, width, channels)`. A smaller one lies in
its top left corner, and the functions are told its size.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from shiftjax import ops
from shiftjax.ops.arrays import Pair

# The filters that the devices have, and how many pixels each reads along an axis.
TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
# Pillow weighs 8-bit pixels by integers with this many bits after the point.
_BITS = 22
# The lines that each new line is made of, and their weights. Both are `(taps, batch, lines)`.
Taps = tuple[Any, Any]


def taps(windows: Any, size: Pair, interpolation: str) -> tuple[Taps, Taps]:
    """Returns those of the rows and of the columns, for `size` pixels of each enlarged image.

    Args:
        windows: Integers `(batch, 4, 2)`. For each axis they are `offset`, `length`, `scaled` and
            `extent`. The image has `extent` lines, `length` of them become `scaled`, and the
            result starts at line `offset / scaled`. For a NumPy array the weights are worked out
            in float64, which gives Pillow's pixels bit for bit.
        size: The height and width of the result.
        interpolation: One of `TAPS`.
    """
    xp, count = windows.__array_namespace__(), TAPS[interpolation]

    def along(axis: int) -> Taps:
        offset, length, scaled, extent = (windows[None, :, i, axis, None] for i in range(4))
        # Each new line's centre, in integers, so that rounding never moves it to another line.
        centres = 2 * offset + (2 * np.arange(size[axis])[None, None] + 1) * length
        first, rest = xp.divmod(centres - (count - 1) * scaled, 2 * scaled)
        numbers = np.arange(count)[:, None, None]
        weights = _weights(xp, rest / (2 * scaled), interpolation, sharpness=0.5)
        weights = weights * ((first + numbers >= 0) & (first + numbers < extent))
        total = weights.sum(axis=0, keepdims=True)
        weights = xp.round(2**_BITS * weights / xp.where(total == 0, 1, total))
        return xp.clip(first + numbers, 0, extent - 1), weights.astype(np.int32)

    return along(0), along(1)


def enlarge(images: jax.Array, rows: Taps, columns: Taps) -> jax.Array:
    """Filters 8-bit photos to 8-bit ones, and floats to floats."""

    def filtered(x: jax.Array, own: Taps) -> jax.Array:
        parts = [(_lines(x, i), w[:, :, None, None]) for i, w in zip(*own, strict=True)]
        if x.dtype != jnp.uint8:
            return jnp.asarray(sum(line * (w / 2**_BITS) for line, w in parts))
        total = sum((line * w for line, w in parts), 2 ** (_BITS - 1))
        return jnp.clip(total >> _BITS, 0, 255).astype(jnp.uint8)

    # Without the barriers, XLA would compute a pixel again for every tap that reads it.
    wide = jax.lax.optimization_barrier(filtered(images.swapaxes(1, 2), columns).swapaxes(1, 2))
    return jax.lax.optimization_barrier(filtered(wide, rows))


def nearest(maps: jax.Array, windows: jax.Array, size: Pair) -> jax.Array:
    """Enlarges maps of labels, each to the label under a new pixel's centre."""
    (rows, _), (columns, _) = taps(windows, size, "nearest")
    return _pixels(maps, rows[0], columns[0])


@functools.partial(jax.jit, static_argnames="size")
def cut(
    images: jax.Array,
    corners: jax.Array,
    size: Pair,
    *,
    extents: jax.Array | None = None,
    flips: jax.Array | None = None,
    fill: ArrayLike = 0,
) -> jax.Array:
    """Returns the part of each image that starts at its corner, filled beyond the image's edges.

    `corners` and the images' own `extents` are `(batch, 2)`. `flips` mirrors some of the parts.
    """
    extents = jnp.array([images.shape[1:3]]) if extents is None else extents
    rows, columns = (corners[:, i, None] + np.arange(n)[None] for i, n in enumerate(size))
    if flips is not None:
        columns = jnp.where(flips[:, None], columns[:, ::-1], columns)
    kept = [jnp.clip(x, 0, extents[:, i, None] - 1) for i, x in enumerate((rows, columns))]
    is_inside = (kept[0] == rows)[:, :, None, None] & (kept[1] == columns)[:, None, :, None]
    fill = jnp.asarray(fill, images.dtype).reshape(1, 1, 1, -1)
    return jnp.where(is_inside, _pixels(images, *kept), fill)


def roll(key: jax.Array, images: jax.Array) -> jax.Array:
    """Gives each image one of all its circular shifts."""
    sides = np.array([images.shape[1:3]])
    return ops.shift(images, jax.random.randint(key, (len(images), 2), 0, sides))


def warp(
    photos: jax.Array, maps: jax.Array, extents: jax.Array, fill: Any, interpolation: str
) -> jax.Array:
    """Applies affine maps to 8-bit photos one after another, and interpolates only once.

    `maps` is `(count, batch, 2, 3)`. Each takes the `(x, y, 1)` of a new pixel to an old `(x, y)`.
    """
    batch, height, width, channels = photos.shape
    rows, columns = extents[:, 0, None, None], extents[:, 1, None, None]
    x, y = jnp.arange(width)[None, None] + 0.5, jnp.arange(height)[None, :, None] + 0.5
    is_inside = jnp.ones((1, 1, 1), bool)
    for matrix in maps[::-1, ..., None, None]:
        x, y = (m[:, 0] * x + m[:, 1] * y + m[:, 2] for m in (matrix[:, 0], matrix[:, 1]))
        is_inside &= (x >= 0) & (x < columns) & (y >= 0) & (y < rows)

    def around(place: jax.Array, extent: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        first, rest = jnp.divmod(place - (TAPS[interpolation] - 1) / 2, 1)
        weights = _weights(jnp, rest[None], interpolation, sharpness=1.0)
        return [(jnp.clip(first.astype(int) + i, 0, extent - 1), w) for i, w in enumerate(weights)]

    flat = photos.reshape(batch, -1, channels)

    def at(index: jax.Array) -> jax.Array:
        index = index.reshape(batch, -1, 1)
        return jnp.take_along_axis(flat, index, 1, mode="promise_in_bounds").reshape(photos.shape)

    total = sum(
        (down * across)[..., None] * at(row * width + column)
        for row, down in around(y, rows)
        for column, across in around(x, columns)
    )
    # Pillow rounds down. The small term keeps a flat area's level when the weights sum to 0.99...
    warped = jnp.clip(total + 1e-3, 0, 255).astype(jnp.uint8)
    fill = np.array(fill, np.uint8, ndmin=4)
    return jax.lax.optimization_barrier(jnp.where(is_inside[..., None], warped, fill))


def _weights(xp: Any, rest: Any, interpolation: str, sharpness: float) -> Any:
    """Those of the lines round a place that is `rest` of the way from one line to the next."""
    if interpolation != "bicubic":
        return xp.ones_like(rest) if interpolation == "nearest" else xp.concat([1 - rest, rest])
    # Keys's cubic. Pillow resizes with a sharpness of a half, and warps with one.
    inner = [((2 - sharpness) * d - (3 - sharpness)) * d * d + 1 for d in (rest, 1 - rest)]
    outer = [-sharpness * d * (1 - d) ** 2 for d in (rest, 1 - rest)]
    return xp.concat([outer[0], *inner, outer[1]])


def _pixels(x: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    return _lines(_lines(x, rows).swapaxes(1, 2), columns).swapaxes(1, 2)


def _lines(x: jax.Array, indices: jax.Array) -> jax.Array:
    """Whole rows, which a TPU moves well. On a sharded batch this needs no communication."""
    return jnp.take_along_axis(x, indices[:, :, None, None], axis=1, mode="promise_in_bounds")
