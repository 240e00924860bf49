"""A model with its weights as one serialised function, which runs without shiftjax."""

import os
from typing import Any

import jax
import jax.numpy as jnp

from shiftjax.weights.description import Saved
from shiftjax.weights.exports import write_files

FUNCTION, METADATA = "model.jax", "metadata.json"


def write_function(folder: str | os.PathLike[str], saved: Saved) -> None:
    """Writes a `jax.export` function of float32 inputs, for any batch size and any backend."""
    description = saved.description
    shape = (*jax.export.symbolic_shape("batch"), *description.metadata.preprocessing.shape)

    def serialised() -> bytes:
        variables = jax.device_put(saved.read())

        def model(inputs: Any) -> Any:
            return jnp.asarray(description.model.apply(variables, inputs), jnp.float32)

        export = jax.export.export(jax.jit(model), platforms=("cpu", "cuda", "tpu"))
        return bytes(export(jax.ShapeDtypeStruct(shape, jnp.float32)).serialize())

    write_files(folder, description, (FUNCTION, METADATA), serialised)
