"""A crop that moves with the content, and a certificate of the shifts that it withstands."""

from typing import Any, NamedTuple

import numpy as np

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Pair, as_pair, extent
from shiftjax.ops.quantisation import namespace, quantised, rounded
from shiftjax.ops.sharding import explicit_axes

# Three box filters of this width are close to a Gaussian with σ = 3.5. Narrower ones follow JPEG's
# artefacts.
_BOX, _PASSES = 7, 3
# How far from a pixel its score looks.
_REACH = _PASSES * (_BOX // 2) + 1
SMALLEST_SIDE = 2 * _REACH + 1
# The ring is the period over this. A wider one certifies more, and leaves fewer candidates.
_RINGS_PER_PERIOD = 4
# The product of two such numbers is exact in float32, whether or not a compiler fuses it.
_FACTOR_BITS = 12


class Crop(NamedTuple):
    """A choice of crop for each example.

    Attributes:
        offset: The pixel where the crop starts, int32 `(batch, 2)`, row then column.
        radius: int32 `(batch,)`. Every real shift of up to this many pixels along each axis gives
            the very same crop, whatever enters at the border. Zero promises nothing.

    Example:
        >>> select_crop(np.zeros((2, 64, 64, 3))).offset.shape
        (2, 2)
    """

    offset: Any
    radius: Any


@explicit_axes
def select_crop(images: Any, size: int | Pair | None = None) -> Crop:
    """Chooses for each example a crop that shows the same pixels when the image moves a little.

    `offset = point mod margin`. The point is the centre of the strongest blob, and the margin is
    the image's size less the crop's. Two views that lie Δ apart and find the same point get one
    crop with probability `(1 - |Δy| / margin) (1 - |Δx| / margin)`, and otherwise crops that lie a
    whole margin apart.

    Args:
        images: `(batch, height, width, channels)`, as integers, or as floats that are normalised
            or run from 0 to 1 or to 255. A NumPy array is handled by NumPy alone.
        size: The side of the crop, or its height and width. None is 7/8 of each side.

    Returns:
        Each example's `offset` and `radius`, as the same kind of array as `images`.

    Example:
        >>> scene = np.zeros((1, 80, 80, 1))
        >>> scene[0, 36, 42] = 1
        >>> offset, radius = select_crop(scene[:, :64, :64], 48)
        >>> offset.tolist(), radius.tolist()
        ([[4, 10]], [4])
        >>> select_crop(scene[:, 3:67, 1:65], 48).offset.tolist()
        [[1, 9]]
    """
    if extent(images)[0] <= 4:
        raise UsageError(f"Channels must come last, but the images have shape {images.shape}.")
    period = np.subtract(extent(images), crop_size(extent(images), size), dtype=np.int32)
    point, radius = select_point(images, ring=int(period.min()) // _RINGS_PER_PERIOD)
    xp, offset = namespace(point), point % period[None]
    room = xp.minimum(offset, period[None] - 1 - offset)
    return Crop(offset, xp.minimum(radius, room.min(axis=1)))


def crop_size(view: Pair, size: int | Pair | None) -> Pair:
    """Returns the height and width of a view's crop. It raises if that leaves no margin."""
    rows, columns = (n - n // 8 for n in view) if size is None else as_pair("size", size)
    if min(view[0] - rows, view[1] - columns) < 2:
        larger = "×".join(str(max(view_side(n), 16)) for n in (rows, columns))
        raise UsageError(
            f"An image of {view[0]}×{view[1]} has no margin to spend on a crop of {rows}×{columns}"
            f". Give it a larger view, such as {larger}: for a saved model, use the preprocessing "
            'of shiftjax.metadata(source, frame="crop").'
        )
    return rows, columns


def view_side(side: int) -> int:
    """Returns the side of the view of which a crop of this side is about 7/8: 256 for 224."""
    return side + 2 * max(side // 14, 1)


def select_point(images: Any, ring: int = 0) -> tuple[Any, Any]:
    """Finds each example's strongest blob, and the largest shift under which that is sure to win.

    The outermost `ring` lines of scores hold no candidates. A shift of up to `ring` pixels makes
    candidates only of them, so the view itself shows every rival that the point can meet.
    """
    height, width = extent(images)
    if min(height, width) < SMALLEST_SIDE + 2 * ring:
        raise UsageError(
            f"An image of {height}×{width} is too small to choose a crop from. Give one of at "
            f"least {SMALLEST_SIDE + 2 * ring} pixels a side, as (batch, height, width, channels)."
        )
    xp, scores = namespace(images), _blob_scores(images)
    # How far into the ring each line lies. It is zero at the outermost candidates.
    rows, columns = (np.arange(n, dtype=np.int32) for n in scores.shape[1:])
    depths = [ring - np.minimum(lines, lines[::-1]) for lines in (rows, columns)]
    depth = xp.maximum(depths[0][None, :, None], depths[1][None, None, :])
    order = xp.asarray(rows)[None, :, None] * len(columns) + columns[None, None, :]

    def least(values: Any, where: Any, otherwise: int) -> Any:
        return xp.where(where, values, otherwise).min(axis=(1, 2), keepdims=True)

    # Of equal scores the first in reading order wins, which no shift reorders.
    best = xp.where(depth <= 0, scores, -np.inf).max(axis=(1, 2), keepdims=True)
    winner = least(order, (scores == best) & (depth <= 0), order.size)
    is_rival = (scores > best) | ((scores == best) & (order < winner))
    until_beaten = least(depth - 1, is_rival, ring)[:, 0, 0]
    place = xp.stack(xp.divmod(winner[:, 0, 0], len(columns)), axis=1)
    last = np.array([[rows[-1], columns[-1]]])
    until_lost = xp.minimum(place, last - place).min(axis=1) - ring
    return place + _REACH, xp.minimum(until_beaten, until_lost)


def _blob_scores(images: Any) -> Any:
    """The determinant of the Hessian of the blurred grey image, wherever it needs no padding.

    An edge scores nothing, so neither a border nor a band of background attracts the point.
    """
    x: Any = sum(quantised(images[..., channel]) for channel in range(images.shape[-1]))
    for _ in range(_PASSES):
        x = sum(x[:, i : x.shape[1] - _BOX + 1 + i] for i in range(_BOX))
        x = sum(x[:, :, i : x.shape[2] - _BOX + 1 + i] for i in range(_BOX))
    centre = 2 * x[:, 1:-1, 1:-1]
    yy, xx, xy = (
        rounded(difference.astype(np.float32), _FACTOR_BITS)
        for difference in (
            x[:, 2:, 1:-1] + x[:, :-2, 1:-1] - centre,
            x[:, 1:-1, 2:] + x[:, 1:-1, :-2] - centre,
            x[:, 2:, 2:] + x[:, :-2, :-2] - x[:, 2:, :-2] - x[:, :-2, 2:],
        )
    )
    return (4 * yy) * (4 * xx) - xy * xy
