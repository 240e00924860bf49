"""Saved weights in a model with other options: another head, window, resolution or policy."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from shiftjax.errors import UsageError, unknown
from shiftjax.models import list_models, vit
from shiftjax.models.registry import ADAPTIVE_PREFIX
from shiftjax.models.swinv2 import SwinV2
from shiftjax.ops.positions import resize_table
from shiftjax.weights.description import Description, Metadata, Saved, Variables, numbered_classes

_HEAD = "params/head/"
_TABLES = ("table", "row_table", "column_table", "position_embedding")


def adapt(saved: Saved, changes: Mapping[str, Any], *, seed: int = 0) -> Saved:
    """Applies the options of `load`. The seed draws a new head."""
    old, new = saved.description, _changed(saved.description, dict(changes))
    if new == old:
        return saved

    def read() -> Variables:
        stored, wanted = old.shapes(), new.shapes()
        for path in sorted(stored.keys() | wanted.keys()):
            resizes = path.rpartition("/")[2] in _TABLES and path in stored and path in wanted
            fits = stored.get(path) == wanted.get(path) or path.startswith(_HEAD)
            if not fits and not (resizes and stored[path][-1] == wanted[path][-1]):
                raise UsageError(
                    f"The saved weights do not fit a model with {dict(changes)}: {path} is "
                    f"{stored.get(path, 'absent')} and would be {wanted.get(path, 'absent')}."
                )

        variables = traverse_util.flatten_dict(saved.read(), sep="/")
        if new.options["num_classes"] not in (None, old.options["num_classes"]):
            draw = jax.jit(lambda key: new.initialise(key)["params"]["head"])
            variables |= {_HEAD + name: x for name, x in draw(jax.random.key(seed)).items()}
        fitted = {path: _fitted(path, variables[path], shape) for path, shape in wanted.items()}
        nested: Variables = traverse_util.unflatten_dict(fitted, sep="/")
        return nested

    return Saved(new, read)


def _changed(old: Description, changes: dict[str, Any]) -> Description:
    valid = dict.fromkeys(["adaptive", "image_size", *old.options])
    for option in changes:
        if option not in valid:
            raise unknown("option", option, valid)

    name, options = old.name, dict(old.options)
    if (adaptive := changes.pop("adaptive", None)) is not None:
        if not isinstance(adaptive, bool):
            raise UsageError(f"adaptive must be True or False, got {adaptive!r}.")
        options |= {**dict.fromkeys(old.model.switches, adaptive), "anchor": None}
        name = name.removeprefix(ADAPTIVE_PREFIX)
        if adaptive and ADAPTIVE_PREFIX + name in list_models():
            name = ADAPTIVE_PREFIX + name

    before = old.metadata.preprocessing
    size = changes.get("image_size", before.image_size)
    if "image_size" not in options:
        changes.pop("image_size", None)
    preprocessing = dataclasses.replace(before, image_size=size)
    if isinstance(model := old.model, SwinV2) and model.pretrained_windows is None:
        # SwinV2 has no table to resize. Each distance keeps the bias that it was trained to have.
        stays = size == before.image_size and changes.get("window", model.window) == model.window
        options["pretrained_windows"] = None if stays else model.windows_at(before.image_size)

    new = Description.of(name, options | changes, old.metadata)
    if (count := new.options["num_classes"]) != old.options["num_classes"]:
        return dataclasses.replace(new, metadata=Metadata(numbered_classes(count), preprocessing))
    metadata = dataclasses.replace(old.metadata, preprocessing=preprocessing)
    return dataclasses.replace(new, metadata=metadata)


def _fitted(path: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolates a position table to a new shape. Other variables have theirs already."""
    if value.shape == shape:
        return np.asarray(value)
    value = jnp.asarray(value)
    match path.rpartition("/")[2]:
        case "table":
            old, new = math.isqrt(len(value)), math.isqrt(shape[0])
            value = resize_table(value.reshape(old, old, -1), (new, new)).reshape(shape)
        case "position_embedding":
            side = math.isqrt(shape[0] - 1)
            value = vit.resize_embedding(value, (side, side))
        case _:
            value = resize_table(value, shape[:1])
    return np.asarray(value)
