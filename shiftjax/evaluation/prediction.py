"""Classifying image files."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shiftjax.errors import UsageError
from shiftjax.images import check_headers, read_image
from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.description import Saved

_BATCH_SIZE = 8
_PROBABILITIES: dict[str, Any] = {"single_label": jax.nn.softmax, "multi_label": jax.nn.sigmoid}


def top_classes(saved: Saved, paths: Sequence[str], count: int) -> Iterator[dict[str, Any]]:
    """Yields for each `image` its likeliest `classes`, by `index`, `name` and `probability`."""
    model, metadata = saved.description.model, saved.description.metadata
    if model.num_classes is None:
        raise UsageError("This model has no head, so it has no classes to predict.")
    if metadata.problem not in _PROBABILITIES:
        raise UsageError(f"This model is for {metadata.problem}, so it has no classes to predict.")
    preprocess = metadata.preprocessing
    assert isinstance(preprocess, Preprocessing)
    check_headers(paths)

    variables = jax.device_put(saved.read())
    probabilities = _PROBABILITIES[metadata.problem]
    classify = jax.jit(lambda v, x: probabilities(jnp.asarray(model.apply(v, x), jnp.float32)))
    batch_size = min(_BATCH_SIZE, len(paths))
    for start in range(0, len(paths), batch_size):
        group = paths[start : start + batch_size]
        # The last batch keeps its shape, and so needs no second compilation.
        images = np.zeros((batch_size, *preprocess.shape), np.float32)
        for i, path in enumerate(group):
            images[i] = preprocess(read_image(path, at_least=preprocess.decode_side))
        for path, shares in zip(group, np.asarray(classify(variables, images)), strict=False):
            if not np.isfinite(shares).all():
                raise UsageError(f"The logits for {path} are not finite. Check the weights.")
            classes = [
                {"index": i, "name": metadata.class_names[i], "probability": float(shares[i])}
                for i in np.argsort(-shares, kind="stable")[:count].tolist()
            ]
            yield {"image": path, "classes": classes}
