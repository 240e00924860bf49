"""Saved weights in a model with other options: another task, head, window, resolution or policy."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from shiftjax.errors import UsageError, check_flag, unknown
from shiftjax.layers.policy import CHOOSERS
from shiftjax.models import create_model, list_models, vit
from shiftjax.models.registry import ADAPTIVE_PREFIX, backbone_of, option_names
from shiftjax.models.swinv2 import SwinV2
from shiftjax.ops.positions import resize_table
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks import task_named
from shiftjax.tasks.regression import FieldSpec
from shiftjax.weights.description import (
    Description,
    Metadata,
    Saved,
    Variables,
    numbered_classes,
)

_TABLES = ("table", "row_table", "column_table", "position_embedding")


def adapt(saved: Saved, changes: Mapping[str, Any], *, seed: int = 0) -> Saved:
    """Applies the options of `load`. The seed draws a new head or decoder."""
    old, new = saved.description, _changed(saved.description, dict(changes))
    if new == old:
        return saved

    def read() -> Variables:
        shapes = new.shapes()
        # Where a variable is, by what it is. The rest are dropped from one side or drawn anew.
        origins, places = _kept(old.shapes(), old, new), _kept(shapes, new, old)
        stored = {name: shape for name, (_, shape) in origins.items()}
        wanted = {name: shape for name, (_, shape) in places.items()}
        for path in sorted(stored.keys() | wanted.keys()):
            resizes = path.rpartition("/")[2] in _TABLES and path in stored and path in wanted
            fits = stored.get(path) == wanted.get(path)
            if not fits and not (resizes and stored[path][-1] == wanted[path][-1]):
                raise UsageError(
                    f"The saved weights do not fit a model with {dict(changes)}: {path} is "
                    f"{stored.get(path, 'absent')} and would be {wanted.get(path, 'absent')}."
                )

        values = traverse_util.flatten_dict(saved.read(), sep="/")
        variables = {path: values[origins[name][0]] for name, (path, _) in places.items()}
        variables |= _drawn(new, [path for path in shapes if path not in variables], seed)
        fitted = {path: _fitted(path, variables[path], shape) for path, shape in shapes.items()}
        nested: Variables = traverse_util.unflatten_dict(fitted, sep="/")
        return nested

    return Saved(new, read)


def _kept(
    shapes: Mapping[str, tuple[int, ...]], own: Description, other: Description
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The path and shape of each variable that the two models share, by a name common to both."""

    def is_shared(module: str) -> bool:
        if own.task != other.task:
            return task_named(own.task).in_backbone(module)
        same_classes = own.options.get("num_classes") == other.options.get("num_classes")
        return same_classes or module not in ("head", "auxiliary_head")

    return {
        path.replace("/backbone/", "/"): (path, shape)
        for path, shape in shapes.items()
        if is_shared(path.split("/")[1])
    }


def _drawn(description: Description, paths: Sequence[str], seed: int) -> Variables:
    def draw(key: jax.Array) -> Variables:
        variables = traverse_util.flatten_dict(description.initialise(key), sep="/")
        return {path: variables[path] for path in paths}

    return jax.jit(draw)(jax.random.key(seed)) if paths else {}


def _changed(old: Description, changes: dict[str, Any]) -> Description:
    trained: Any = old.metadata.preprocessing
    takes_images = not isinstance(trained, FieldSpec)
    if is_retasked := (task := changes.pop("task", None)) not in (None, old.task):
        if takes_images == (task_named(task).preprocessing is FieldSpec):
            raise UsageError(f"{old.name} is for {old.task}, and none of its weights suit {task}.")
        old = _retasked(old, task)
    valid = dict.fromkeys(["adaptive", *["image_size"] * takes_images, "task", *old.options])
    for option in changes:
        if option not in valid:
            raise unknown("option", option, valid)

    name, options, backbone = old.name, dict(old.options), backbone_of(old.model)
    if (adaptive := changes.pop("adaptive", None)) is not None:
        check_flag("adaptive", adaptive)
        options |= {**dict.fromkeys(backbone.switches, adaptive), "anchor": None}
        options["landmark"] &= adaptive
        name = name.removeprefix(ADAPTIVE_PREFIX)
        if adaptive and ADAPTIVE_PREFIX + name in list_models():
            name = ADAPTIVE_PREFIX + name
    # A landmark and the layers' own choices take each other's place.
    had_landmark, has_landmark = options["landmark"], changes.get("landmark", options["landmark"])
    if has_landmark != had_landmark or (has_landmark and adaptive):
        options |= {key: not has_landmark and key in backbone.switches for key in CHOOSERS}

    if changes.get("frame", old.frame) is None:  # its views go with it
        options["views"] = 1

    if not takes_images:
        # They say what the channels are and what the output's statistics are of.
        for option in changes.keys() & {"history", "out_channels", "residual"}:
            if changes[option] != options[option]:
                raise UsageError(
                    f"{old.name} was trained with {option}={options[option]}. Keep it."
                )
        return Description.of(name, options | changes, old.metadata, old.task)

    before: Any = old.metadata.preprocessing
    size: Any = changes.get("image_size", before.image_size)
    if "image_size" not in options or backbone.keeps_tables:
        changes.pop("image_size", None)
    preprocessing = dataclasses.replace(before, image_size=size)
    if isinstance(preprocessing, DensePreprocessing) and size and not preprocessing.keep_aspect:
        preprocessing = dataclasses.replace(preprocessing, tile=(size, size))
    if isinstance(backbone, SwinV2) and backbone.pretrained_windows is None:
        # SwinV2 has no table to resize. Each distance keeps the bias that it was trained to have.
        window = changes.get("window", backbone.window)
        if is_retasked or size != before.image_size or window != backbone.window:
            options["pretrained_windows"] = backbone.windows_at(min(trained.trained_size))

    new = Description.of(name, options | changes, old.metadata, old.task)
    if (count := new.options["num_classes"]) != old.options["num_classes"]:
        return dataclasses.replace(new, metadata=Metadata(numbered_classes(count), preprocessing))
    metadata = dataclasses.replace(old.metadata, preprocessing=preprocessing)
    return dataclasses.replace(new, metadata=metadata)


def _retasked(old: Description, task: str) -> Description:
    """The same backbone under another task's usual head, with the same normalisation."""
    before: Any = old.metadata.preprocessing
    new = task_named(task)
    name = old.name.removesuffix(task_named(old.task).suffix) + new.suffix
    preprocessing = new.new_preprocessing(
        min(before.trained_size), mean=before.mean, std=before.std
    )
    options = {key: old.options[key] for key in option_names(name) if key in old.options}
    del options["num_classes"]
    class_names = numbered_classes(create_model(name).num_classes)
    return Description.of(name, options, Metadata(class_names, preprocessing), task)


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
