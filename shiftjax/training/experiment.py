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
from shiftjax.models import create_model
from shiftjax.models.registry import options_of
from shiftjax.preprocessing import Preprocessing
from shiftjax.training import mesh
from shiftjax.training.config import complete
from shiftjax.training.optimizer import create_optimizer
from shiftjax.weights.description import Description, Metadata


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Everything that a run needs, built and checked without compiling anything."""

    config: ConfigDict
    shardings: mesh.Shardings
    train_source: sources.Source
    eval_source: sources.Source
    preprocessing: Preprocessing
    model: Any
    optimizer: optax.GradientTransformation

    @classmethod
    def from_config(cls, config: ConfigDict) -> Self:
        config = complete(config)
        shardings = mesh.data_parallel(config.batch_size)
        data = config.data
        train_source = sources.open_source(data.name, data.train_split, data.data_dir)
        eval_source = sources.open_source(data.name, data.eval_split, data.data_dir)
        preprocessing = _preprocessing(data, train_source.channels)

        classes = len(train_source.class_names)
        model: Any = create_model(**{"num_classes": classes, **config.model})
        if model.num_classes != classes:
            raise UsageError(
                f"model.num_classes is {model.num_classes}, but {data.name} has {classes} classes. "
                "Leave it out to take the data's count."
            )
        if data.image_size < model.stride:
            raise UsageError(
                f"{config.model.name} needs a data.image_size of at least {model.stride}, "
                f"got {data.image_size}."
            )
        optimizer = create_optimizer(config)
        return cls(config, shardings, train_source, eval_source, preprocessing, model, optimizer)

    @property
    def description(self) -> Description:
        name = self.config.model.name
        metadata = Metadata(self.train_source.class_names, self.preprocessing)
        return Description(name, options_of(name, self.model), metadata)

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


def _preprocessing(data: ConfigDict, channels: int) -> Preprocessing:
    def per_channel(key: str, value: Any) -> tuple[float, ...]:
        if np.size(value) not in (1, channels):
            raise UsageError(f"data.{key} is {value}, but {data.name} has {channels} channel(s).")
        return tuple(np.broadcast_to(np.array(value, float), channels).tolist())

    # The mean is also the background, which in the MNIST family is black.
    usual_mean = 0.0 if "mnist" in data.name else 0.5
    return Preprocessing(
        image_size=data.image_size,
        enlarge=data.enlarge,
        mean=per_channel("mean", usual_mean if data.mean is None else data.mean),
        std=per_channel("std", data.std),
    )
