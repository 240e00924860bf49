"""Settling the model and the preprocessing, for the tasks that label images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from shiftjax.data.source import Source
from shiftjax.errors import UsageError
from shiftjax.models.registry import option_names
from shiftjax.training.config import is_source
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.loading import open_saved


def open_pretrained(config: ConfigDict, source: Source) -> Saved | None:
    """Returns the saved model that the config names, if any, fitted to the task and the classes."""
    options = {"num_classes": (count := len(source.class_names)), **config.model}
    if (stated := options["num_classes"]) != count:
        raise UsageError(
            f"model.num_classes is {stated}, but {config.data.name} has {count} classes. Leave it "
            "out to take the data's count."
        )
    if not is_source(name := options.pop("name")):
        return None
    if (size := config.data.image_size) and options.setdefault("image_size", size) != size:
        raise UsageError("model.image_size and data.image_size differ. Set only one of them.")
    return adapt(open_saved(name), {**options, "task": config.task}, seed=config.seed)


def preprocessing_for(
    config: ConfigDict, source: Source, pretrained: Saved | None, new: Any
) -> Any:
    """Returns the saved preprocessing or a `new` one, with whatever the config sets."""
    # The mean is also the background, which in the MNIST family is black.
    mean, std = (0.0, 0.5) if "mnist" in config.data.name else (0.5, 0.25)
    usual = new(mean=(mean,) * source.channels, std=(std,) * source.channels)
    usual = pretrained.description.metadata.preprocessing if pretrained else usual
    data, channels = config.data, len(usual.mean)
    keys = ("image_size", "enlarge", "crop_fraction", "mean", "std")
    settings = {key: data[key] for key in keys if data[key] is not None}
    for key in settings.keys() & {"mean", "std"}:
        if np.size(data[key]) not in (1, channels):
            raise UsageError(f"data.{key} is {data[key]}, but the input has {channels} channel(s).")
        settings[key] = tuple(np.broadcast_to(np.array(data[key], float), channels).tolist())
    return dataclasses.replace(usual, **settings)


def described(
    config: ConfigDict, pretrained: Saved | None, metadata: Metadata, side: int
) -> Description:
    """Returns the model to train. `side` is what new position tables are made for."""
    if pretrained is not None:
        return dataclasses.replace(pretrained.description, metadata=metadata)
    options = {"num_classes": len(metadata.class_names), **config.model}
    if "image_size" in option_names(name := options.pop("name")):
        options.setdefault("image_size", side)
    return Description.of(name, options, metadata, config.task)


def check_size(config: ConfigDict, stride: int, key: str, size: int | Sequence[int]) -> None:
    if np.min(size) < stride:
        raise UsageError(f"{config.model.name} needs a {key} of at least {stride}, got {size}.")
