"""Everything that a run needs, built from its config and checked without compiling anything."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax import limits
from shiftjax.data.pipeline.loader import Batches, Host
from shiftjax.data.source import Source
from shiftjax.data.training_files import MOSTLY, TrainingFiles, say
from shiftjax.errors import UsageError, check_integer, settings_spelled
from shiftjax.evaluation.confusion import Confusion
from shiftjax.evaluation.measures import Outcomes, Settings
from shiftjax.evaluation.metrics import METRICS, summed
from shiftjax.evaluation.sides import Bind
from shiftjax.models.registry import Model
from shiftjax.tasks import task_named, task_of
from shiftjax.training.config import SPELLINGS, as_resumed, complete, is_source
from shiftjax.training.depths import Depths
from shiftjax.training.distributed import hosts
from shiftjax.training.distributed.mesh import Layout
from shiftjax.training.optimizer import create_optimizer
from shiftjax.training.record import record_of
from shiftjax.weights.description import Description, Saved, Variables
from shiftjax.weights.loading import open_saved

# Any count serves for a step that is only compiled.
STAND_IN_EXAMPLES = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(abc.ABC):
    """A run's parts. Each task's subclass brings its data, its loss and its evaluation.

    Attributes:
        validation_source: What is measured during training: `eval_source`, or a split of its own.
        description: The model to train, with its classes and preprocessing.
        pretrained: The weights to start from, or None to draw them.
        training_files: The images that the weights will have seen.
    """

    config: ConfigDict
    layout: Layout
    optimizer: optax.GradientTransformation
    train_source: Source
    eval_source: Source
    validation_source: Source
    description: Description
    pretrained: Saved | None
    training_files: TrainingFiles

    # What the progress bar counts.
    unit: ClassVar[str] = "images"

    @staticmethod
    @abc.abstractmethod
    def open_splits(config: ConfigDict, splits: Sequence[str], without_data: bool) -> list[Source]:
        """Opens the config's data, or returns stand-ins that suffice to compile a step."""

    @classmethod
    def reopen_splits(
        cls,
        config: ConfigDict,
        splits: Sequence[str],
        resumed: Mapping[str, Any],
        described: Mapping[str, Any],
    ) -> list[Source]:
        """Opens the data of a run that goes on, given its stored config and description."""
        return cls.open_splits(config, splits, False)

    @staticmethod
    @abc.abstractmethod
    def describe(config: ConfigDict, source: Source) -> tuple[Description, Saved | None]:
        """Returns the model for this training split, and the weights that it starts from."""

    def initialise(self, key: jax.Array) -> Variables:
        """Draws the variables of a run that starts from none."""
        return self.description.initialise(key)

    def prepare(self, variables: Variables) -> Variables:
        """Returns what a run makes of the pretrained variables. All processes must call it."""
        return variables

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
        """Returns the loss of a bound model in training, and other metrics to log."""

    @abc.abstractmethod
    def evaluate(self, variables: Any, source: Source, *, shifts: bool) -> dict[str, Any]:
        """Returns a split's metrics, unshifted or under shifts too. All processes must call it."""

    @property
    def model(self) -> Model:
        return self.description.model

    @property
    def trained_model(self) -> Model:
        """What the objective is given."""
        return self.model

    @property
    def preprocessing(self) -> Any:
        return self.description.metadata.preprocessing

    @property
    def host(self) -> Host:
        return Host(jax.process_index(), jax.process_count())

    def circumstances(self) -> dict[str, Any]:
        """Returns what a reader needs to know beside the metrics."""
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

    def bind(self, variables: Any) -> Bind:
        """Returns what makes a function of images of a model, on this process's devices."""
        place = functools.partial(jax.device_put, device=self.layout.local.batch)
        return lambda model, method: lambda x: _logits(model, method, variables, place(x))

    def settings(self, batch_size: int) -> Settings:
        """The audit's settings that give the trainer's metrics."""
        shift, seed = self.config.evaluation.max_shift, self.config.seed
        return Settings(max_shift=shift, worst_shift=0, batch_size=batch_size, seed=seed, cases=0)


@settings_spelled(SPELLINGS)
def create_experiment(
    config: ConfigDict,
    *,
    devices: Sequence[Any] | None = None,
    without_data: bool = False,
    resumed: Mapping[str, Any] | None = None,
    described: Mapping[str, Any] | None = None,
) -> Experiment:
    """Builds the experiment for the config's task. Without one, the model's own is meant.

    `without_data` assumes colour images of `model.num_classes` classes, which is enough to compile.
    `resumed` is the stored config of the run that goes on, and `described` its description.
    """
    config = complete(config)  # a copy, which is filled in below
    if config.task is None:
        name = config.model.name
        config.task = open_saved(name).description.task if is_source(name) else task_of(name).name
        config = complete(config)
    as_resumed(config, resumed or {})
    kind: type[Experiment] = task_named(config.task).load("experiment")
    layout, data = Layout(config.fsdp, devices), config.data
    layout.check_batch(config.batch_size, config.microbatches)

    apart = [] if data.validation_split in (None, data.eval_split) else [data.validation_split]
    splits = [data.train_split, data.eval_split, *apart]
    if described:
        sources = kind.reopen_splits(config, splits, resumed or {}, described)
        sources[0] = dataclasses.replace(sources[0], resumed=described)
    else:
        sources = kind.open_splits(config, splits, without_data)
    if config.total_epochs:
        examples = config.total_epochs * len(sources[0].records)
        config.total_steps = math.ceil(min(examples / config.batch_size, 1e18))
        check_integer("The steps of config.total_epochs", config.total_steps, maximum=limits.STEPS)
    description, pretrained = kind.describe(config, sources[0])

    earlier = record_of(config.model.name) if pretrained else TrainingFiles()
    files = TrainingFiles.of(sources[0], earlier)
    # A stored run must resume, and a model that is trained further may know much of the split.
    most = math.inf if resumed or earlier.digests else MOSTLY
    for i, split in enumerate(splits[1:], 1):
        if split != data.train_split:
            sources[i], remarks = files.held_out(sources[i], split, most)
            say(remarks)
    return kind(
        config=config,
        layout=layout,
        optimizer=create_optimizer(config, Depths.of(description.model)),
        train_source=sources[0],
        eval_source=sources[1],
        validation_source=sources[-1],
        description=description,
        pretrained=pretrained,
        training_files=files,
    )


def pooled(
    outcomes: Iterable[Outcomes], shapes: Mapping[str, tuple[int, ...]]
) -> tuple[dict[str, Any], dict[str, tuple[Any, int]]]:
    """Returns the metrics of all hosts' outcomes, and the sums and counts that they come from."""
    sums = summed(outcomes, shapes, hosts.total)
    if not all(count for _, count in sums.values()):
        raise UsageError("No image of the split could be read, so there is nothing to evaluate.")
    return {key: float(METRICS[key].of_sum(*x)) for key, x in sums.items() if key in METRICS}, sums


def by_class(own: Confusion, class_names: Sequence[str]) -> dict[str, Any]:
    """Returns the accuracy of each class and the confusion matrix, over all hosts."""
    rows, whole = own.rows, Confusion(class_names)
    padded = np.pad(rows, [(0, hosts.gather(len(rows)).max() + 1 - len(rows)), (0, 0)])
    for gathered in hosts.gather(padded):
        whole.add(gathered.astype(np.int64))
    return whole.to_json()


@functools.partial(jax.jit, static_argnames=("model", "method"))
def _logits(model: nn.Module, method: str, variables: Any, images: jax.Array) -> Any:
    return model.apply(variables, images, method=method)
