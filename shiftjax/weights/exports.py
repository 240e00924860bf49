"""Exports: a description in `config.json`, and the variables by path in `model.safetensors`."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from shiftjax.errors import UsageError
from shiftjax.weights.description import Description, Saved, Variables
from shiftjax.weights.hub import CONFIG, WEIGHTS, Files
from shiftjax.weights.tensors import Origin, assemble


def open_export(files: Files, config: Mapping[str, Any]) -> Saved:
    description = Description.from_json(config)

    def read() -> Variables:
        origins = {path: Origin([path], shape) for path, shape in description.shapes().items()}
        return assemble(files.read_tensors(), origins, files.location)

    return Saved(description, read)


def write_export(folder: str | os.PathLike[str], saved: Saved) -> None:
    """Writes into a new or empty folder. A failure leaves nothing in it that `load` would open."""
    folder = Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is in use. Export to a new or empty folder.")
    if callable(saved.description.options["criterion"]):
        raise UsageError("criterion must be a name: a function cannot be saved.")
    variables = traverse_util.flatten_dict(saved.read(), sep="/")
    # safetensors writes an array's memory as it lies, whatever its strides.
    tensors = {path: np.ascontiguousarray(x) for path, x in variables.items()}
    text = json.dumps(saved.description.to_json(), indent=2, ensure_ascii=False) + "\n"

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        Path(scratch, WEIGHTS).write_bytes(safetensors.numpy.save(tensors))
        Path(scratch, CONFIG).write_text(text, "utf-8")
        for name in (WEIGHTS, CONFIG):
            Path(scratch, name).rename(folder / name)
