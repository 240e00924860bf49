"""Changes to the values of a batch of images on the devices, as Pillow makes them for one.

Photos are uint8 `(batch, height, width, channels)`, and `extents` is as in `geometry`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from shiftjax.preprocessing import DensePreprocessing, Preprocessing
from shiftjax.preprocessing.images import normalised

# From photos and their extents to what an enhancement with a factor of zero leaves of them.
Plain = Callable[[jax.Array, jax.Array], jax.Array]

LEVELS = np.arange(256, dtype=np.int32)[None, None]


def normalise(images: jax.Array, preprocessing: Preprocessing | DensePreprocessing) -> jax.Array:
    """Takes photos, or the float32 values of raw images, to a model's scale."""
    mean, std = (np.array(x, np.float32, ndmin=4) for x in (preprocessing.mean, preprocessing.std))
    # XLA multiplies by a constant's reciprocal, which rounds otherwise than the host's division.
    # The anchor would tell the difference, and lay other grids than it does in `predict`.
    if preprocessing.raw:
        return (images - mean) / jnp.where(images == images, std, 1)
    table = normalised(LEVELS.reshape(1, 256, 1), preprocessing).swapaxes(1, 2)
    return jax.lax.platform_dependent(
        images,
        tpu=lambda x: (x.astype(jnp.float32) / 255 - mean) / std,  # it gathers single values slowly
        default=lambda x: look_up(x, jnp.asarray(table)),
    )


def look_up(photos: jax.Array, tables: jax.Array) -> jax.Array:
    """Replaces each level by its entry in `(batch, channels, 256)`, or in `(1, channels, 256)`."""
    places, flat = _places(photos), tables.reshape(len(tables), -1)
    return jnp.take_along_axis(flat, places, 1, mode="promise_in_bounds").reshape(photos.shape)


def histograms(photos: jax.Array, extents: jax.Array) -> jax.Array:
    """Counts each level, `(batch, channels, 256)`."""
    batch, channels = len(photos), photos.shape[3]
    counted = jnp.broadcast_to(_within(photos, extents), photos.shape).reshape(batch, -1)

    def count(places: jax.Array, counted: jax.Array) -> jax.Array:
        return jnp.zeros(256 * channels, jnp.int32).at[places].add(counted)

    return jax.vmap(count)(_places(photos), counted.astype(jnp.int32)).reshape(batch, channels, 256)


def auto_contrast(counts: jax.Array) -> jax.Array:
    """The tables that stretch each channel's levels to the whole range."""
    low, high = _ends(counts)
    return jnp.where(high > low, (LEVELS - low) * 255 // jnp.maximum(high - low, 1), LEVELS)


def equalize(counts: jax.Array) -> jax.Array:
    """The tables that make each channel's levels about equally common."""
    step = jnp.sum(counts, axis=2, keepdims=True, where=_ends(counts)[1] > LEVELS) // 255
    below = jnp.cumsum(counts, axis=2) - counts
    return jnp.where(step > 0, (step // 2 + below) // jnp.maximum(step, 1), LEVELS)


def enhance(photos: jax.Array, plain: jax.Array, factors: jax.Array) -> jax.Array:
    """Multiplies each photo's difference from a plain version of it by its factor."""
    plain = plain.astype(jnp.float32)
    blended = plain + factors[:, None, None, None] * (photos - plain)
    return jnp.clip(blended, 0, 255).astype(jnp.uint8)


def black(photos: jax.Array, extents: jax.Array) -> jax.Array:
    return jnp.zeros((1, 1, 1, 1), jnp.int32)


def grey(photos: jax.Array, extents: jax.Array) -> jax.Array:
    if photos.shape[3] == 1:
        return photos.astype(jnp.int32)
    red, green, blue = jnp.split(photos.astype(jnp.int32), 3, axis=3)
    return (19595 * red + 38470 * green + 7471 * blue + 2**15) >> 16  # ITU-R 601's luma


def mean_grey(photos: jax.Array, extents: jax.Array) -> jax.Array:
    rows = jnp.sum(grey(photos, extents), axis=2, keepdims=True, where=_within(photos, extents))
    total = jnp.sum(rows, axis=1, keepdims=True, dtype=jnp.float32)
    return (total / extents.prod(axis=1)[:, None, None, None] + 0.5).astype(jnp.int32)


def smoothed(photos: jax.Array, extents: jax.Array) -> jax.Array:
    """A blur over three by three pixels, which leaves the outermost ones as they are."""
    x, (height, width) = photos.astype(jnp.int32), photos.shape[1:3]
    padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    total = sum((padded[:, i : i + height, j : j + width] for i, j in np.ndindex(3, 3)), 4 * x)
    return jnp.where(_within(photos, extents, margin=1), (total + 6) // 13, x)


def _within(photos: jax.Array, extents: jax.Array, margin: int = 0) -> jax.Array:
    row, column = (jnp.arange(n)[None] for n in photos.shape[1:3])
    rows = (row >= margin) & (row < extents[:, :1] - margin)
    columns = (column >= margin) & (column < extents[:, 1:] - margin)
    return rows[:, :, None, None] & columns[:, None, :, None]


def _places(photos: jax.Array) -> jax.Array:
    """Where each value's entry lies, in its photo's tables laid end to end."""
    starts = 256 * np.arange(photos.shape[3], dtype=np.int32)
    return (photos + starts[None, None, None]).reshape(len(photos), -1)


def _ends(counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The lowest and the highest level that occurs."""
    low = jnp.where(counts > 0, LEVELS, 255).min(axis=2, keepdims=True)
    return low, jnp.where(counts > 0, LEVELS, 0).max(axis=2, keepdims=True)
