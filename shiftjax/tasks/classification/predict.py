"""Classifying image files."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shiftjax.errors import UsageError
from shiftjax.inference import views
from shiftjax.inference.inputs import ImageFiles
from shiftjax.weights.description import Saved

_PROBABILITIES: dict[str, Any] = {"single_label": jax.nn.softmax, "multi_label": jax.nn.sigmoid}


def top_classes(
    saved: Saved, paths: Sequence[str], *, top: int, skip_unreadable: bool, batch_size: int
) -> Iterator[dict[str, Any]]:
    """Yields for each `image` its likeliest `classes`, by `index`, `name` and `probability`.

    The crop frame adds its `offset`, `size` and `radius`, in the upright file's pixels.
    """
    description, images = saved.description, ImageFiles(paths, skip_unreadable=skip_unreadable)
    model, metadata = description.model, description.metadata
    if model.num_classes is None:
        raise UsageError("This model has no head, so it has no classes. Use `shiftjax embed`.")
    if metadata.problem not in _PROBABILITIES:
        raise UsageError(f"This model is for {metadata.problem}, so it has no classes to predict.")

    @jax.jit
    def probabilities(variables: Any, batch: np.ndarray) -> Any:
        logits = model.apply(variables, batch, method=description.placed_method)
        return _PROBABILITIES[metadata.problem](jnp.asarray(logits, jnp.float32))

    classify = functools.partial(probabilities, jax.device_put(saved.read()))
    for path, view, shares in views.outputs(classify, images, metadata.preprocessing, batch_size):
        classes = [
            {"index": i, "name": metadata.class_names[i], "probability": float(shares[i])}
            for i in np.argsort(-shares, kind="stable")[:top].tolist()
        ]
        box = None if view.box is None else view.box.tolist()
        crop = {"offset": box[:2], "size": box[2:], "radius": view.radius} if box else {}
        yield {"image": path, "classes": classes, **crop}
