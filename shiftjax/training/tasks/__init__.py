"""What differs from task to task: the data, the loss and the evaluation."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from shiftjax.training.config import complete, is_source
from shiftjax.training.experiment import Experiment
from shiftjax.training.tasks.classification import Classification
from shiftjax.training.tasks.segmentation import Segmentation
from shiftjax.weights.description import task_of
from shiftjax.weights.loading import open_saved


def create_experiment(
    config: ConfigDict, *, devices: Sequence[Any] | None = None, without_data: bool = False
) -> Experiment:
    """Builds the experiment for the config's task. Without one, the model's own is meant.

    `without_data` assumes colour images of `model.num_classes` classes, which is enough to compile.
    """
    config = complete(config)
    if config.task is None:
        name = config.model.name
        config.task = open_saved(name).description.task if is_source(name) else task_of(name)
        config = complete(config)
    task = Segmentation if config.task == Segmentation.task else Classification
    return task(config, devices, without_data)
