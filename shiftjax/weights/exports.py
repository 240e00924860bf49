"""Exports: a description in `config.json`, and the variables by path in `model.safetensors`."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from shiftjax.errors import UsageError
from shiftjax.weights.description import Description, Saved, Variables
from shiftjax.weights.hub import CONFIG, WEIGHTS, Files
from shiftjax.weights.tensors import Origin, assemble

_PARTIAL = ".partial-"


def open_export(files: Files, config: Mapping[str, Any]) -> Saved:
    description = Description.from_json(config)

    def read() -> Variables:
        origins = {path: Origin([path], shape) for path, shape in description.shapes().items()}
        return assemble(files.read_tensors(), origins, files.location)

    return Saved(description, read)


def write_export(folder: str | os.PathLike[str], saved: Saved) -> None:
    """Writes what `load` opens."""

    def weights() -> bytes:
        variables = traverse_util.flatten_dict(saved.read(), sep="/")
        # safetensors writes an array's memory as it lies, whatever its strides.
        return safetensors.numpy.save(
            {path: np.ascontiguousarray(x) for path, x in variables.items()}
        )

    write_files(folder, saved.description, (WEIGHTS, CONFIG), weights)


def write_files(
    folder: str | os.PathLike[str],
    description: Description,
    names: tuple[str, str],
    make: Callable[[], bytes],
) -> None:
    """Writes a model and then its description into a new or empty folder, or else nothing."""
    if "://" in str(folder):
        raise UsageError(f"An export is written to a folder on a disk, not to {folder}.")
    folder = Path(folder).expanduser()
    _check_free(folder, names)
    if callable(description.options["criterion"]):
        raise UsageError("criterion must be a name: a function cannot be saved.")
    model, text = make(), json.dumps(description.to_json(), indent=2, ensure_ascii=False) + "\n"

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=_PARTIAL) as scratch:
        Path(scratch, names[0]).write_bytes(model)
        Path(scratch, names[1]).write_text(text, "utf-8", "backslashreplace")  # as JSON escapes
        _check_free(folder, names, own=Path(scratch).name)
        for name in names:
            Path(scratch, name).replace(folder / name)
    for leftover in folder.glob(f"{_PARTIAL}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _check_free(folder: Path, files: tuple[str, str], own: str = "") -> None:
    """Raises if a folder holds more than hidden files and what a killed export has left."""
    names = {x.name for x in folder.iterdir()} - {own} if folder.is_dir() else set()
    if any((folder / x / files[1]).is_file() for x in names if x.startswith(_PARTIAL)):
        names.discard(files[0])  # it was killed between moving its two files
    if folder.is_file() or not all(name.startswith(".") for name in names):
        raise UsageError(f"{folder} is in use. Export to a new or empty folder.")
