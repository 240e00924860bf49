"""A model with its weights as one serialised function, which runs without shiftjax."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from shiftjax.weights.description import Saved
from shiftjax.weights.exports import write_files

FUNCTION, METADATA = "model.jax", "metadata.json"


def as_function(saved: Saved) -> Callable[[Any], Any]:
    """The model as a function of its inputs alone, with float32 outputs."""
    model, variables = saved.description.model, jax.device_put(saved.read())
    return lambda inputs: jnp.asarray(model.apply(variables, inputs), jnp.float32)


def write_function(folder: str | os.PathLike[str], saved: Saved) -> None:
    """Writes a `jax.export` function of float32 inputs, for any batch size and any backend."""
    shape = (*jax.export.symbolic_shape("batch"), *saved.description.metadata.preprocessing.shape)

    def serialised() -> bytes:
        export = jax.export.export(jax.jit(as_function(saved)), platforms=("cpu", "cuda", "tpu"))
        return bytes(export(jax.ShapeDtypeStruct(shape, jnp.float32)).serialize())

    write_files(folder, saved.description, (FUNCTION, METADATA), serialised)
