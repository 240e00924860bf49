"""What a model does with one image as it moves. `plots` draws it.

A shift here is (down, right), as for `jnp.roll`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Function
from shiftjax.evaluation.shifts import every_shift, shifted
from shiftjax.inference.batches import each_logits
from shiftjax.models.backbone import Backbone
from shiftjax.models.framed_model import FramedModel
from shiftjax.models.registry import Model
from shiftjax.models.swin import Swin
from shiftjax.models.upernet import UperNet
from shiftjax.ops.arrays import Pair, as_pair, as_side
from shiftjax.ops.boundaries import Boundary, boundary_pair, open_axes

_BATCH_SIZE = 16


class Grid(NamedTuple):
    """Lines every `spacing` pixels, from `starts` `(views, 2)`."""

    starts: np.ndarray
    spacing: int | Pair


def moved(image: Any, shifts: Any, boundary: Boundary) -> np.ndarray:
    """Returns a copy of one image for each shift. Zeros enter at an open border."""
    if (image := np.asarray(image)).ndim != 3:
        raise UsageError(f"Expected one image (height, width, channels), got shape {image.shape}.")
    for shift in shifts:
        if np.shape(shift) != (2,) or np.asarray(shift).dtype.kind != "i":
            raise UsageError(f"A shift must be a pair of integers (down, right), got {shift!r}.")
    steps = np.array(shifts)
    copies = np.broadcast_to(image, (len(steps), *image.shape))
    return shifted(copies, -steps, boundary_pair(boundary))


def class_probabilities(
    classify: Function, image: Any, label: int, max_shift: int, boundary: Boundary
) -> np.ndarray:
    """The probability of a class at every shift of a range, `(down, right)`."""
    side, shifts = 2 * max_shift + 1, every_shift(max_shift)
    views = (moved(image, shift[None], boundary)[0] for shift in shifts)
    logits = np.stack(list(each_logits(classify, views, min(_BATCH_SIZE, side))))
    if logits.ndim != 2 or not 0 <= label < logits.shape[1]:
        raise UsageError(f"The label {label} is not among logits of shape {logits.shape[1:]}.")
    return np.asarray(jax.nn.softmax(logits))[:, label].reshape(side, side)


def token_errors(
    model: Model, variables: Any, image: Any, shift: Pair, boundary: Boundary
) -> list[np.ndarray]:
    """For each block, how far each token is from its nearest counterpart in the shifted copy.

    The distance is relative to the block's typical token, and NaN where a token left the image. The
    anchor is off, since it would make every error zero.
    """
    backbone, variables = _backbone(model, variables)
    bare = backbone.clone(policy=dataclasses.replace(backbone.policy, anchor=False))
    features = functools.partial(bare.apply, method="features", every_block=True)
    with jax.default_matmul_precision("highest"):
        levels = jax.jit(features)(variables, moved(image, [(0, 0), shift], boundary))

    errors = []
    for level in jax.device_get(levels):
        first, second = np.asarray(level.tokens, np.float32)
        lag, size = level.offset[0] + np.array(shift) - level.offset[1], np.shape(image)[:2]
        lag = (lag + np.array(size) // 2) % size - np.array(size) // 2
        steps = np.round(lag / level.stride).astype(int)
        distance = np.linalg.norm(first - np.roll(second, -steps, (0, 1)), axis=-1)
        error = distance / np.sqrt(np.mean(np.sum(np.square(first), axis=-1)))
        places = np.indices(error.shape) + steps[:, None, None]
        for axis in np.flatnonzero(open_axes(boundary)):
            error[(places[axis] < 0) | (places[axis] >= error.shape[axis])] = np.nan
        errors.append(error)
    return errors


def grids(model: Model, variables: Any, views: np.ndarray) -> tuple[Grid, Grid | None]:
    """The patch grid of each view, and the first stage's window grid if it has one."""
    backbone, variables = _backbone(model, variables)

    @jax.jit
    def offsets(variables: Any, views: Any) -> Any:
        (encoding, origin), state = backbone.apply(
            variables, views, False, method="encode_canvas", mutable="intermediates"
        )
        sown = traverse_util.flatten_dict(state, sep="/").get(
            "intermediates/stage_0/grid/selection"
        )
        return origin + encoding.stages[0][0].offset, sown[0].offset if sown else 0

    start, window_offset = jax.device_get(offsets(variables, views))
    patches = Grid(start, backbone.patch)
    if not isinstance(backbone, Swin):
        return patches, None
    rows, columns = (backbone.patch * n for n in as_pair("window", backbone.window))
    return patches, Grid(start + backbone.patch * window_offset, as_side((rows, columns)))


def masks(segment: Function, image: Any, shift: Pair, boundary: Boundary) -> Sequence[np.ndarray]:
    """The mask of an image, and that of its shifted copy moved back, with -1 where it has none."""
    views = moved(image, [(0, 0), shift], boundary)
    logits = np.stack(list(each_logits(segment, views, 2)))
    if logits.shape[:-1] != views.shape[:-1]:
        raise UsageError(f"Expected logits for each pixel of {views.shape}, got {logits.shape}.")
    first, second = np.argmax(logits, axis=-1)
    return first, moved(1 + second[..., None], [np.negative(shift)], boundary)[0, ..., 0] - 1


def _backbone(model: Model, variables: Any) -> tuple[Backbone, Any]:
    if isinstance(model, FramedModel):
        raise UsageError("This plot looks at the layers, so give it the model without its frame.")
    if isinstance(model, UperNet):
        return model.backbone, {
            key: x["backbone"] for key, x in variables.items() if "backbone" in x
        }
    if not isinstance(model, Backbone):
        raise UsageError(
            f"Expected a model of shiftjax, got {type(model).__name__}. For one of your own, see "
            "shiftjax.testing.find_breaking_module."
        )
    return model, variables
