"""Exports: a description in `config.json`, and the variables by path in `model.safetensors`."""

import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from shiftjax import writing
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


def write_export(
    folder: str | os.PathLike[str], saved: Saved, extras: Mapping[str, bytes] | None = None
) -> None:
    """Writes what `load` opens, and any `extras`, which are small files by their names."""

    def weights() -> bytes:
        variables = traverse_util.flatten_dict(saved.read(), sep="/")
        # safetensors writes an array's memory as it lies, whatever its strides.
        return safetensors.numpy.save(
            {path: np.ascontiguousarray(x) for path, x in variables.items()}
        )

    write_files(folder, saved.description, (WEIGHTS, CONFIG), weights, extras)


def write_files(
    folder: str | os.PathLike[str],
    description: Description,
    names: tuple[str, str],
    make: Callable[[], bytes],
    extras: Mapping[str, bytes] | None = None,
) -> None:
    """Writes a model, any `extras` and its description into a new or empty folder, or nothing."""
    folder, extras = writing.on_disk(folder), extras or {}
    paths = [folder / name for name in (names[0], *extras, names[1])]
    _check_free(folder, paths)
    writing.check(paths, overwrite=True)
    if callable(description.options["criterion"]):
        raise UsageError("criterion must be a name: a function cannot be saved.")
    text = json.dumps(description.to_json(), indent=2, ensure_ascii=False) + "\n"
    contents = make(), *extras.values(), text.encode("utf-8", "backslashreplace")  # as JSON escapes

    with writing.whole(*paths, overwrite=True) as drafts:
        for draft, content in zip(drafts, contents, strict=True):
            draft.write_bytes(content)
        _check_free(folder, paths, own=drafts[0].parent.name)
    for leftover in folder.glob(f"{writing.PARTIAL}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _check_free(folder: Path, paths: Sequence[Path], own: str = "") -> None:
    """Raises if a folder holds more than hidden files and what a killed export has left."""
    *first, last = (path.name for path in paths)
    names = {x.name for x in folder.iterdir()} - {own} if folder.is_dir() else set()
    if any((folder / x / last).is_file() for x in names if x.startswith(writing.PARTIAL)):
        names.difference_update(first)  # it was killed between moving its files
    if folder.is_file() or not all(name.startswith(".") for name in names):
        raise UsageError(f"{folder} is in use. Export to a new or empty folder.")
