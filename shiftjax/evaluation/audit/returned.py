"""Taking what a user's function returns to what a measure takes."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Function
from shiftjax.frames.level import Level
from shiftjax.frames.outputs import bare, locate


def for_measure(function: Function, output: str | None, strides: Sequence[int]) -> Function:
    """Returns a function that gives logits, embeddings, points, or a map or tokens as a level."""

    def measured(images: np.ndarray) -> Any:
        returned = function(images)
        if output is None:
            return _checked_logits(returned, images)
        if not isinstance(returned, Level) and getattr(returned, "shape", ())[:1] != (len(images),):
            raise UsageError(
                f"Expected one array of {output} for {len(images)} images, got {_told(returned)}."
            )
        size = images.shape[1], images.shape[2]
        values = bare(locate(returned, output, size, strides))
        if output == "map":
            maps = np.reshape(values, (*images.shape[:3], -1))
            return Level(maps, np.zeros((len(images), 2), int), 1)  # type: ignore[arg-type]
        if output == "embeddings" and np.ndim(values) != 2:
            raise UsageError(
                f"Expected embeddings (batch, width), got {_told(returned)}. Those of patches or "
                'pixels are output="tokens".'
            )
        if output == "probabilities":
            return _logarithms(_checked_logits(values, images))
        return _checked_logits(values, images) if output == "logits" else values

    return measured


def check_like_logits(returned: Any) -> None:
    """Raises for what has the shape of logits, and is all but certain to be something else."""
    values, tolerance = _with_tolerance(returned)
    if np.isin(values, (0, 1)).all():  # plain answers
        return
    if _are_probabilities(values, tolerance):
        looks, kind = "sum to 1", "probabilities"
    elif (abs(np.linalg.norm(values, axis=-1) - 1) < tolerance).all():
        looks, kind = "have unit length", "embeddings" if values.ndim == 2 else "tokens"
    else:
        return
    raise UsageError(
        f'The outputs {looks}, as {kind} do. Give output="{kind}", or output="logits" if they are '
        "logits after all."
    )


def _checked_logits(returned: Any, images: np.ndarray) -> Any:
    shape = tuple(getattr(returned, "shape", ()))
    if shape[:-1] not in (images.shape[:1], images.shape[:3]) or shape[-1] < 2:
        raise UsageError(
            f"For images of shape {images.shape}, expected logits or probabilities (batch, "
            "classes) or (batch, height, width, classes), of two classes or more, got "
            f"{_told(returned)}. Say what it is with output=, such as a map, tokens or points."
        )
    return returned


def _logarithms(probabilities: Any) -> np.ndarray:
    """Logits whose softmax gives the probabilities back."""
    values, tolerance = _with_tolerance(probabilities)
    if np.isfinite(values).all() and not _are_probabilities(values, max(tolerance, 0.01)):
        raise UsageError(
            'output="probabilities" takes values from 0 to 1 that sum to 1 over the last axis, '
            f"got a sum of {values.sum(axis=-1).flat[0]:.3g} and a least value of "
            f"{values.min():.3g}."
        )
    return np.log(np.maximum(values, np.finfo(np.float32).tiny))


def _are_probabilities(values: np.ndarray, tolerance: float) -> bool:
    return bool((values >= 0).all() and (abs(values.sum(axis=-1) - 1) < tolerance).all())


def _with_tolerance(returned: Any) -> tuple[np.ndarray, float]:
    """The values in float32, and how far rounding may have taken their sum or length from 1."""
    values = np.asarray(returned)
    step = jnp.finfo(values.dtype).eps if jnp.issubdtype(values.dtype, jnp.floating) else 0
    return values.astype(np.float32), max(2 * float(step), 1e-4)


def _told(returned: Any) -> str:
    return str(tuple(getattr(returned, "shape", ())) or type(returned).__name__)
