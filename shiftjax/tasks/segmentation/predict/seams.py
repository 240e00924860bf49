"""The seam of an image file, from which every circular shift of it is scaled and tiled alike."""

import jax.numpy as jnp
import numpy as np

from shiftjax import ops
from shiftjax.ops.boundaries import Boundary, circular_axes

# Of a normalised channel. Smaller differences are noise.
_FLOOR = 1 / 32
_OCTAVE = 2**23  # what doubling a float32 adds to its bits


def seam_of(pixels: np.ndarray, unit: np.ndarray, boundary: Boundary) -> np.ndarray:
    """Returns the pixel that a rolled photo started at. It moves with any circular shift.

    It scores cuts as `ops.select_seam` does, but in NumPy, since that compiles for each size.

    Args:
        pixels: `(height, width, channels)`.
        unit: For each channel or for all, the difference that normalises to one.
        boundary: An open axis starts at zero.
    """
    down, across = (_contrast(pixels, unit, axis) for axis in (0, 1))
    cuts = zip([(down, across), (across.T, down.T)], circular_axes(boundary), strict=True)
    best = [_best_cuts(*contrasts) if wraps else np.zeros(1, int) for contrasts, wraps in cuts]
    origin = np.zeros(2, int)
    if any(len(tied) > 1 for tied in best):
        origin = np.asarray(ops.anchor(jnp.asarray(pixels[None]), boundary=boundary)[1][0])
    axes = zip(best, origin, pixels.shape[:2], strict=True)
    return np.array([tied[((tied - start) % length).argmin()] for tied, start, length in axes])


def _contrast(pixels: np.ndarray, unit: np.ndarray, axis: int) -> np.ndarray:
    """The logarithm of each pixel's difference from the one before it."""
    floor = np.float32(_FLOOR * (channels := pixels.shape[2]))
    difference = np.full(pixels.shape[:2], floor)
    for channel, scale in enumerate(np.broadcast_to(unit, channels).astype(np.float32)):
        plane = pixels[..., channel] / scale
        difference += np.abs(plane - np.roll(plane, 1, axis))
    # A float's bits are nearly its logarithm, and as integers they add up alike in any order.
    return difference.view(np.int32) - floor.view(np.int32)


def _best_cuts(between: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The rows that differ most from the one before, compared with the rows beside them."""
    contrast, detail = (x.sum(axis=1, dtype=np.int64) for x in (between, within))
    scores = 2 * contrast - np.roll(contrast, 1) - np.roll(contrast, -1)
    # An object on a plain background shows no seam, and must not be cut in two.
    is_plain = detail <= within.shape[1] * _OCTAVE // 16
    rows = np.flatnonzero(is_plain | np.roll(is_plain, 1) | ~is_plain.any())
    return rows[scores[rows] == scores[rows].max()]
