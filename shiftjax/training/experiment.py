"""From a config to the data, the model and the optimizer that it names."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax.data import loader, sources, transforms
from shiftjax.errors import UsageError
from shiftjax.models.backbone import Backbone
from shiftjax.models.registry import option_names
from shiftjax.preprocessing import Preprocessing
from shiftjax.training import mesh
from shiftjax.training.config import complete, is_source
from shiftjax.training.optimizer import create_optimizer
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.loading import open_saved


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Everything that a run needs, built and checked without compiling anything.

    Attributes:
        pretrained: The weights to start from, or None to draw them.
    """

    config: ConfigDict
    shardings: mesh.Shardings
    train_source: sources.Source
    eval_source: sources.Source
    description: Description
    pretrained: Saved | None
    optimizer: optax.GradientTransformation

    @classmethod
    def from_config(cls, config: ConfigDict) -> Self:
        config = complete(config)
        shardings = mesh.data_parallel(config.batch_size)
        data = config.data
        train_source = sources.open_source(data.name, data.train_split, data.data_dir)
        eval_source = sources.open_source(data.name, data.eval_split, data.data_dir)
        description, pretrained = _choose_model(config, train_source)

        model, classes = description.model, len(train_source.class_names)
        if model.num_classes != classes:
            raise UsageError(
                f"model.num_classes is {model.num_classes}, but {data.name} has {classes} classes. "
                "Leave it out to take the data's count."
            )
        if (side := description.metadata.preprocessing.image_size) < model.stride:
            raise UsageError(
                f"{config.model.name} needs a data.image_size of at least {model.stride}, "
                f"got {side}."
            )
        optimizer = create_optimizer(config)
        return cls(config, shardings, train_source, eval_source, description, pretrained, optimizer)

    @property
    def model(self) -> Backbone:
        return self.description.model

    @property
    def preprocessing(self) -> Preprocessing:
        return self.description.metadata.preprocessing

    def training_batches(self, steps: range) -> Iterable[loader.Batch]:
        return loader.training_batches(
            self.train_source,
            self.preprocessing,
            functools.partial(transforms.augment, **self.config.augment),
            batch_size=self.config.batch_size,
            seed=self.config.seed,
            steps=steps,
        )

    def evaluation_batches(self) -> Iterable[loader.Batch]:
        return loader.evaluation_batches(
            self.eval_source, self.preprocessing, batch_size=self.config.batch_size
        )


def _choose_model(config: ConfigDict, source: sources.Source) -> tuple[Description, Saved | None]:
    """Fits the model that the config names to the data's classes and size."""
    options = {"num_classes": len(source.class_names), **config.model}
    name = options.pop("name")
    if is_source(name):
        if (size := config.data.image_size) and options.setdefault("image_size", size) != size:
            raise UsageError("model.image_size and data.image_size differ. Set only one of them.")
        pretrained = adapt(open_saved(name), options, seed=config.seed)
        preprocessing = _with_settings(pretrained.description.metadata.preprocessing, config.data)
        metadata = Metadata(source.class_names, preprocessing)
        return dataclasses.replace(pretrained.description, metadata=metadata), pretrained

    # The mean is also the background, which in the MNIST family is black.
    mean, std = (0.0, 0.5) if "mnist" in config.data.name else (0.5, 0.25)
    usual = Preprocessing(
        image_size=32, enlarge=False, mean=(mean,) * source.channels, std=(std,) * source.channels
    )
    preprocessing = _with_settings(usual, config.data)
    if "image_size" in option_names(name):
        options.setdefault("image_size", preprocessing.image_size)
    return Description.of(name, options, Metadata(source.class_names, preprocessing)), None


def _with_settings(usual: Preprocessing, data: ConfigDict) -> Preprocessing:
    """Overrides the usual preprocessing with what the config sets."""
    keys, channels = ("image_size", "enlarge", "crop_fraction", "mean", "std"), len(usual.mean)
    settings: dict[str, Any] = {key: data[key] for key in keys if data[key] is not None}
    for key in settings.keys() & {"mean", "std"}:
        if np.size(data[key]) not in (1, channels):
            raise UsageError(f"data.{key} is {data[key]}, but the input has {channels} channel(s).")
        settings[key] = tuple(np.broadcast_to(np.array(data[key], float), channels).tolist())
    return dataclasses.replace(usual, **settings)
