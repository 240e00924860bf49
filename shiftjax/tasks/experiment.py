"""Everything that a run needs, built from its config and checked without compiling anything."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import numpy as np
from ml_collections import FrozenConfigDict

from shiftjax.data.pipeline.loader import Batches, Host, training_batches
from shiftjax.data.source import Source
from shiftjax.data.training_files import TrainingFiles
from shiftjax.distributed import hosts
from shiftjax.distributed.mesh import Layout
from shiftjax.errors import UsageError
from shiftjax.evaluation.confusion import Confusion
from shiftjax.evaluation.measures import Settings
from shiftjax.evaluation.metrics import Metric, Outcomes, summed
from shiftjax.evaluation.sides import Bind, applied
from shiftjax.models.registry import Model
from shiftjax.weights.description import Description, Saved, Variables

Batch = Mapping[str, jax.Array]
# The loss, and other metrics to log.
Loss = tuple[jax.Array, dict[str, jax.Array]]

# The key under which a stored config has the fingerprint of its training data.
FILE_LIST = "the training data"


class Request(NamedTuple):
    """What a run is asked to be, before its data has settled the rest.

    Attributes:
        given: The keys that somebody has set, be it to their defaults.
        head: The task by which `load` knows the head that this run's task needs.
        resumed: The model of the stored run that goes on, if there is one of this task.
        stored: That run's config, by dotted keys.
        without_data: Whether stand-ins serve that suffice to compile a step.
    """

    config: FrozenConfigDict
    given: Mapping[str, Any]
    head: str
    resumed: Description | None = None
    stored: Mapping[str, Any] = {}
    without_data: bool = False

    @property
    def splits(self) -> list[str]:
        data = self.config.data
        apart = [] if data.validation_split in (None, data.eval_split) else [data.validation_split]
        return [data.train_split, data.eval_split, *apart]


class Start(NamedTuple):
    """A run's model, the weights that it starts from, and the keys that the data has settled."""

    description: Description
    pretrained: Saved | None = None
    settled: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(abc.ABC):
    """A run's parts. Each task's subclass brings its data, its loss and its evaluation.

    Attributes:
        validation_source: What is measured during training: `eval_source`, or a split of its own.
        description: The model to train, with its classes and preprocessing.
        pretrained: The weights to start from, or None to draw them.
        training_files: The images that the weights will have seen.
    """

    config: FrozenConfigDict
    layout: Layout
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
    def open_splits(request: Request) -> list[Source]:
        """Opens each of the request's splits."""

    @staticmethod
    @abc.abstractmethod
    def describe(request: Request, source: Source) -> Start:
        """Returns the model for this training split."""

    def initialise(self, key: jax.Array) -> Variables:
        """Draws the variables of a run that starts from none."""
        return self.description.initialise(key)

    def prepare(self, variables: Variables) -> Variables:
        """Returns what a run makes of the pretrained variables. All processes must call it."""
        return variables

    def training_batches(self, steps: range) -> Batches:
        """Returns this process's rows of the batches, which depend only on seed and step."""
        size, seed, workers = self.config.batch_size, self.config.seed, self.config.data.workers
        return self.load(batch_size=size, seed=seed, steps=steps, host=self.host, workers=workers)

    def load(self, **options: Any) -> Batches:
        """Starts the loader. By default each record has arrays, which are stacked as they are."""
        return training_batches(self.train_source.records, lambda record, _: record, **options)

    def batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """Describes a global training batch."""
        rows, record = self.config.batch_size, self.train_source.records[0]
        return {key: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype) for key, x in record.items()}

    def augment(self, key: jax.Array, batch: Batch) -> Batch:
        """Returns a global batch after the random changes that are made on the devices."""
        return batch

    @abc.abstractmethod
    def objective(self, model: nn.Module, batch: Batch) -> Loss:
        """Returns the loss of a bound model in training."""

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
        return lambda model, method: lambda x: applied(variables, model, method, place(x))

    def settings(self, batch_size: int) -> Settings:
        """The audit's settings that give the trainer's metrics."""
        shift, seed = self.config.evaluation.max_shift, self.config.seed
        return Settings(max_shift=shift, worst_shift=0, batch_size=batch_size, seed=seed, cases=0)


def pooled(
    outcomes: Iterable[Outcomes],
    shapes: Mapping[str, tuple[int, ...]],
    metrics: Mapping[str, Metric],
) -> tuple[dict[str, Any], dict[str, tuple[Any, int]]]:
    """Returns the metrics of all hosts' outcomes, and the sums and counts that they come from."""
    sums = summed(outcomes, shapes, hosts.total)
    if not all(count for _, count in sums.values()):
        raise UsageError("No image of the split could be read, so there is nothing to evaluate.")
    return {key: float(metrics[key].of_sum(*x)) for key, x in sums.items() if key in metrics}, sums


def by_class(own: Confusion, class_names: Sequence[str]) -> dict[str, Any]:
    """Returns the accuracy of each class and the confusion matrix, over all hosts."""
    rows = np.array([(*pair, n) for pair, n in own.counts.items()], np.int64).reshape(-1, 3)
    whole = Confusion(class_names)
    padded = np.pad(rows, [(0, hosts.gather(len(rows)).max() + 1 - len(rows)), (0, 0)])
    for gathered in hosts.gather(padded):
        whole.add(gathered.astype(np.int64))
    return whole.to_json()
