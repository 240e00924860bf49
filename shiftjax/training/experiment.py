"""What the loop needs from a task, and what the tasks have in common."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax.data.pipeline.loader import Batches, Host
from shiftjax.errors import UsageError
from shiftjax.models.registry import Model, option_names
from shiftjax.training.config import is_source
from shiftjax.training.distributed.mesh import Layout
from shiftjax.training.optimizer import create_optimizer
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.loading import open_saved

# Any count serves for a step that is only compiled.
STAND_IN_EXAMPLES = 100_000

Forward = Callable[[np.ndarray], jax.Array]


class Experiment(abc.ABC):
    """Everything that a run needs, built and checked without compiling anything.

    A task calls `_take_splits`, `_open_source` and `_describe`, in that order.

    Attributes:
        score: The figure of `accuracy` by which the best weights are chosen.
        validation_source: What is measured during training: `eval_source`, or a split of its own.
        description: The model to train, with its classes and preprocessing.
        pretrained: The weights to start from, or None to draw them.
    """

    task: ClassVar[str]
    score: ClassVar[str]
    optimizer: optax.GradientTransformation
    description: Description
    pretrained: Saved | None

    def __init__(self, config: ConfigDict, devices: Sequence[Any] | None = None) -> None:
        self.config = config
        self.host = Host(jax.process_index(), jax.process_count())
        self.layout = Layout(config.fsdp, devices)
        self.layout.check_batch(config.batch_size, config.microbatches)

    @property
    def model(self) -> Model:
        return self.description.model

    @abc.abstractmethod
    def training_batches(self, steps: range) -> Batches:
        """Returns this process's rows of the batches, which depend only on seed and step."""

    @abc.abstractmethod
    def batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """Describes a global training batch."""

    def augment(self, key: jax.Array, batch: Mapping[str, jax.Array]) -> Mapping[str, jax.Array]:
        """Returns a global batch after the random changes that are made on the devices."""
        return batch

    @abc.abstractmethod
    def objective(
        self, model: nn.Module, batch: Mapping[str, jax.Array]
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Returns the loss of a bound model in training, and other figures to log."""

    @abc.abstractmethod
    def accuracy(self, variables: Any, source: Any = None) -> dict[str, Any]:
        """Measures a split unshifted, by default the evaluation's. All processes must call it."""

    @abc.abstractmethod
    def consistency(self, variables: Any) -> dict[str, float]:
        """Measures how alike the answers to shifted copies of the evaluation split are."""

    def circumstances(self) -> dict[str, Any]:
        """Returns what a reader needs to know beside the figures."""
        config = self.config
        return {
            "model": config.model.name,
            "data": config.data.name,
            "split": self.eval_source.split,
            "max_shift": config.evaluation.max_shift,
            "seed": config.seed,
            "step": config.total_steps,
            "weights": "last" if config.optimizer.ema_decay is None else "ema",
        }

    def forward(self, model: nn.Module, variables: Any, method: str = "__call__") -> Forward:
        """Returns a model as a function of images, spread over this process's devices."""
        sharding = self.layout.local.batch
        return lambda x: _logits(model, method, variables, jax.device_put(x, sharding))

    def _take_splits(self, open_splits: Callable[[Sequence[str]], Sequence[Any]]) -> None:
        """Opens the data, whose length settles the number of steps and so the optimizer."""
        config, data = self.config, self.config.data
        apart = [] if data.validation_split in (None, data.eval_split) else [data.validation_split]
        sources = open_splits([data.train_split, data.eval_split, *apart])
        self.train_source, self.eval_source, self.validation_source = *sources[:2], sources[-1]
        if config.total_epochs:
            examples = config.total_epochs * len(self.train_source.records)
            config.total_steps = math.ceil(examples / config.batch_size)
        self.optimizer = create_optimizer(config)

    def _open_source(self, class_names: Sequence[str]) -> Any:
        """Fits a pretrained source to the task and classes. Returns its preprocessing, if any."""
        config, self.pretrained = self.config, None
        options = {"num_classes": len(class_names), **config.model}
        if (stated := options["num_classes"]) != len(class_names):
            raise UsageError(
                f"model.num_classes is {stated}, but {config.data.name} has {len(class_names)} "
                "classes. Leave it out to take the data's count."
            )
        if not is_source(name := options.pop("name")):
            return None
        if (size := config.data.image_size) and options.setdefault("image_size", size) != size:
            raise UsageError("model.image_size and data.image_size differ. Set only one of them.")
        self.pretrained = adapt(open_saved(name), {**options, "task": self.task}, seed=config.seed)
        return self.pretrained.description.metadata.preprocessing

    def _describe(self, metadata: Metadata, side: int) -> None:
        """Settles the model. `side` is what new position tables are made for."""
        if self.pretrained is not None:
            self.description = dataclasses.replace(self.pretrained.description, metadata=metadata)
            return
        options = {"num_classes": len(metadata.class_names), **self.config.model}
        if "image_size" in option_names(name := options.pop("name")):
            options.setdefault("image_size", side)
        self.description = Description.of(name, options, metadata)

    def _usual_colours(self, channels: int) -> dict[str, Any]:
        # The mean is also the background, which in the MNIST family is black.
        mean, std = (0.0, 0.5) if "mnist" in self.config.data.name else (0.5, 0.25)
        return {"mean": (mean,) * channels, "std": (std,) * channels}

    def _with_settings(self, usual: Any) -> Any:
        """Overrides the usual preprocessing with what the config sets."""
        data, channels = self.config.data, len(usual.mean)
        keys = ("image_size", "enlarge", "crop_fraction", "mean", "std")
        settings = {key: data[key] for key in keys if data[key] is not None}
        for key in settings.keys() & {"mean", "std"}:
            if np.size(data[key]) not in (1, channels):
                raise UsageError(
                    f"data.{key} is {data[key]}, but the input has {channels} channel(s)."
                )
            settings[key] = tuple(np.broadcast_to(np.array(data[key], float), channels).tolist())
        return dataclasses.replace(usual, **settings)

    def _check_size(self, key: str, size: int | Sequence[int]) -> None:
        if np.min(size) < self.model.stride:
            raise UsageError(
                f"{self.config.model.name} needs a {key} of at least {self.model.stride}, "
                f"got {size}."
            )


@functools.partial(jax.jit, static_argnames=("model", "method"))
def _logits(model: nn.Module, method: str, variables: Any, images: jax.Array) -> Any:
    return model.apply(variables, images, method=method)
