"""Tensors and images that come out the same everywhere, and what a recording keeps of outputs."""

import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image


def random_tensors(layout: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Draws a PyTorch checkpoint's tensors, given their shapes by name, with none near zero."""
    return {name: _draw(name, tuple(shape)) for name, shape in layout.items()}


def random_images(height: int, width: int, channels: int = 3) -> np.ndarray:
    return np.random.RandomState(0).standard_normal((2, height, width, channels)).astype(np.float32)


def random_photo() -> Image.Image:
    return Image.fromarray(np.random.RandomState(0).randint(0, 256, (60, 120, 3), np.uint8))


def all_logits(model: Any, variables: Any, images: np.ndarray) -> np.ndarray:
    """A model's logits. A segmenter's are followed by those of its auxiliary head.

    One without a head gives its pooled features, then its last level's normalised tokens.
    """
    if model.num_classes is None:
        apply = jax.jit(functools.partial(model.apply, method=_pooled_and_dense))
        pooled, levels = apply(variables, images)
        return np.concatenate([pooled, levels[-1].tokens.reshape(len(images), -1)], axis=1)
    if not hasattr(model, "backbone"):
        return np.asarray(jax.jit(model.apply)(variables, images))
    heads = jax.jit(lambda *inputs: model.apply(*inputs, auxiliary=True))(variables, images)
    return np.concatenate(heads, axis=-1)


def sampled(logits: np.ndarray) -> np.ndarray:
    """Of a segmenter's logits, those of a few pixels from corner to corner."""
    if logits.ndim == 2:
        return logits
    rows, columns = (np.linspace(0, length - 1, 12).astype(int) for length in logits.shape[1:3])
    return logits[:, rows, columns]


def _pooled_and_dense(model: Any, images: np.ndarray) -> tuple[Any, Any]:
    return model(images), model.features(images, normalised=True)


def _draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
    # Unlike Generator's, RandomState's stream is the same in every release of NumPy.
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    leaf = name.rpartition(".")[2]
    if leaf == "num_batches_tracked":
        return np.array(7)
    if leaf == "weight" and len(shape) > 1:
        values /= math.sqrt(math.prod(shape[1:]))
    elif leaf in ("weight", "running_var"):
        values = np.exp(0.3 * values)
    elif leaf == "logit_scale":
        values = math.log(5) + 0.5 * values
    elif leaf != "relative_position_bias_table":
        values *= 0.3
    return values.astype(np.float32)
