"""Frames: the content chooses where the image is put, and an unchanged function runs there."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shiftjax import ops
from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.frames import outputs
from shiftjax.frames.averaging import mean_of_views
from shiftjax.frames.level import Level
from shiftjax.ops.arrays import Offset, Pair, as_pair, extent, widen
from shiftjax.ops.boundaries import Boundary, boundary_pair, circular_axes
from shiftjax.ops.crops import crop_size
from shiftjax.ops.seams import select_seam

ROLLING_FRAMES = ("seam", "anchor")
FRAMES = ("crop", *ROLLING_FRAMES)
MAX_VIEWS = 64

# Calls a function on each of `(views, batch, ...)`, and stacks its outputs in the same way.
Mapper: TypeAlias = Callable[[Callable[[Array], Any], Array], Any]


def framed(
    function: Callable[..., Any],
    frame: str,
    *,
    views: int = 1,
    size: int | Pair | None = None,
    boundary: Boundary = "circular",
    strides: Sequence[int] = (),
    output: Any = None,
) -> Callable[..., Any]:
    """Makes any function of images steady under shifts, without training.

    Args:
        function: Its first argument is images `(batch, height, width, channels)`.
        frame: `"crop"`, for photos under real shifts, runs the function on the crop of
            `ops.select_crop`. `"seam"`, for photos under circular shifts, rolls each back to how
            it was taken. `"anchor"`, for data that really wraps, rolls it as `ops.anchor` does.
        views: Averages the outputs of this many placements, a few pixels from the chosen one.
        size: For `"crop"`: the size that `function` takes. None is 7/8 of each side.
        boundary: For the other two: only circular axes are rolled.
        strides: Those of the maps that `function` returns, where their shapes leave a doubt.
        output: What `function` returns: `"logits"`, `"probabilities"`, `"embeddings"`, a `"map"`,
            `"tokens"` or `"points"`, or a tuple or a dict of those for several arrays. None goes
            by each array's shape, and refuses one that leaves a doubt.

    Returns:
        A function of the same arguments. A map comes back in the caller's pixels, and beyond a crop
        the nearest pixel's output goes on. Points, `(batch, ..., 2)`, are the caller's rows and
        columns. Tokens come with their `stride` and `offset`, as a model's `features` do.

    Example:
        >>> top_left = framed(lambda x: x[:, 0, 0], "anchor")
        >>> images = jax.random.normal(jax.random.key(0), (2, 8, 8, 3))
        >>> bool((top_left(images) == top_left(jnp.roll(images, 3, axis=1))).all())
        True
    """
    if not callable(function):
        raise UsageError(f"Expected a function of images, got {type(function).__name__}.")
    settings = Frame(frame, views, size, boundary, outputs.as_strides(strides))
    outputs.check_output(output)

    @functools.wraps(function, updated=())
    def in_frame(images: Any, *arguments: Any, **options: Any) -> Any:
        return settings.apply(lambda x: function(x, *arguments, **options), images, output=output)

    return in_frame


@dataclasses.dataclass(frozen=True)
class Frame:
    """One of three ways to choose a placement, and what they share. See `framed`."""

    kind: str
    views: int = 1
    size: int | Pair | None = None
    boundary: Boundary = "circular"
    strides: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_frame(self.kind, self.views)
        if self.kind is None:
            raise unknown("frame", self.kind, FRAMES)
        if self.size is not None and self.kind != "crop":
            raise UsageError(f"size is for the crop frame. Leave it out of the {self.kind} frame.")
        if not any(circular_axes(self.boundary)):
            raise UsageError("boundary names the axes to roll. Make one of them circular.")
        object.__setattr__(self, "size", None if self.size is None else as_pair("size", self.size))
        object.__setattr__(self, "boundary", boundary_pair(self.boundary))

    def apply(
        self,
        function: Callable[[Array], Any],
        images: Any,
        each: Mapper = jax.lax.map,
        output: Any = None,
    ) -> Any:
        """Places the images, runs the function there, and returns its outputs to their places."""
        view = extent(images)
        images, size = jnp.asarray(images), self.inner_size(view)
        offset = self.choose(images)
        placed = ops.shift(images, offset)[:, : size[0], : size[1]]
        put_back = functools.partial(self._put_back, offset=offset, view=view)
        return outputs.each_located(put_back, self._located(function, placed, each, output))

    def inner_size(self, view: Pair) -> Pair:
        """The height and width that the function sees of images of this size."""
        return crop_size(view, self.size) if self.kind == "crop" else view

    def choose(self, images: Array) -> Offset:
        """The pixel of each image that becomes the first."""
        if self.kind == "crop":
            return ops.select_crop(images, self.size).offset
        if self.kind == "seam":
            return select_seam(images, boundary=self.boundary)
        return ops.anchor(images, boundary=self.boundary)[1]

    def seen(self, images: Array) -> Array:
        """Marks the pixels that the function sees, `(batch, height, width)`."""
        rows, columns = self.inner_size(extent(images))
        inside = jnp.zeros_like(images[..., :1], bool).at[:, :rows, :columns].set(True)
        return ops.shift(inside, -self.choose(images))[..., 0]

    def average(
        self, function: Callable[[Array], Any], placed: Array, each: Mapper = jax.lax.map
    ) -> Any:
        """Runs the function on every view of images that have been placed.

        The views are made from the placed pixels alone, so any promise for one holds for them all.
        """
        return outputs.each_located(outputs.bare, self._located(function, placed, each, None))

    def _located(
        self, function: Callable[[Array], Any], placed: Array, each: Mapper, output: Any
    ) -> Any:
        size = extent(placed)

        def run(images: Array) -> Any:
            return outputs.locate_all(function(images), output, size, self.strides)

        if self.views == 1:
            return run(placed)
        # A photo's edges are real ones once it is placed, and only data that wraps may roll on.
        boundary = self.boundary if self.kind == "anchor" else "open"
        move = functools.partial(ops.shift, boundary=boundary, fill="reflect")
        # A field's open edge, such as a pole, stays where the network has learnt it to be.
        moves = np.greater(size, 1) & (circular_axes(boundary) if self.kind == "anchor" else True)
        steps = view_steps(self.views, size) if moves.all() else _in_line(self.views, moves)
        moved = jnp.stack([move(placed, jnp.asarray(step[None])) for step in steps])
        mean = functools.partial(mean_of_views, steps=steps, size=size, boundary=boundary)
        return outputs.each_located(mean, each(run, moved))

    def _put_back(self, output: outputs.Located, offset: Offset, view: Pair) -> Any:
        wraps = np.array([circular_axes(self.boundary)]) & (self.kind != "crop")
        lengths = np.array([view], np.int32)
        if isinstance(output, Level):
            start = output.offset + offset
            return output.replace(offset=jnp.where(wraps, start % lengths, start))
        values = output.values
        if isinstance(output, outputs.Points):
            points = jnp.reshape(values, (values.shape[0], -1, 2))
            points = widen(points) if jnp.issubdtype(points.dtype, jnp.floating) else points
            points += offset[:, None]
            # Where nothing was rolled, a corner on the far edge must not jump to the near one.
            is_rolled = (wraps & (offset != 0))[:, None]
            return jnp.where(is_rolled, points % lengths[None], points).reshape(values.shape)
        if isinstance(output, outputs.Whole):
            return values
        margins = np.subtract(view, self.inner_size(view))
        maps = jnp.reshape(values, (*values.shape[:3], -1))
        widths = [*((n, n) for n in margins.tolist()), (0, 0)]
        # By example, or the gradient of the pad would pass between the shards of a batch.
        maps = jax.vmap(functools.partial(jnp.pad, pad_width=widths, mode="edge"))(maps)
        maps = ops.shift(maps, jnp.asarray(margins[None]) - offset)[:, : view[0], : view[1]]
        return maps.reshape(maps.shape[0], *view, *values.shape[3:])


def check_frame(frame: Any, views: Any) -> None:
    """Raises unless these are a frame or None, and a number of views that goes with it."""
    if frame is not None and frame not in FRAMES:
        raise unknown("frame", frame, FRAMES)
    check_integer("views", views)
    if views > MAX_VIEWS:
        raise UsageError(f"Each view costs a pass. Give views of at most {MAX_VIEWS}, not {views}.")
    if frame is None and views > 1:
        raise UsageError(f"views={views} needs a frame. Choose one of: {', '.join(FRAMES)}.")


def view_steps(views: int, size: Pair) -> np.ndarray:
    """Each view's shift from the chosen placement, `(views, 2)`. The first is zero.

    Odd multipliers spread any first few over the offsets of a grid of 2, 4, 8 or 16 pixels.
    """
    span = 16 if min(size) >= 128 else 8 if min(size) >= 64 or views > 16 else 4
    lap, index = np.divmod(np.arange(views, dtype=np.int32), span)
    steps = np.stack([5 * index, 3 * index + (span // 2 + 1) * lap], axis=1)
    return (steps + span // 2) % span - span // 2


def _in_line(views: int, moves: np.ndarray) -> np.ndarray:
    """As `view_steps`, along the one axis that `moves`."""
    return np.outer(3 * np.arange(views), moves).astype(np.int32)
