"""What differs from task to task: the data, the loss and the evaluation."""

from ml_collections import ConfigDict

from shiftjax.training.config import complete, is_source
from shiftjax.training.experiment import Experiment
from shiftjax.training.tasks.classification import Classification
from shiftjax.training.tasks.segmentation import Segmentation
from shiftjax.weights.description import task_of
from shiftjax.weights.loading import open_saved


def create_experiment(config: ConfigDict) -> Experiment:
    """Builds the experiment for the config's task. Without one, the model's own is meant."""
    config = complete(config)
    if config.task is None:
        name = config.model.name
        config.task = open_saved(name).description.task if is_source(name) else task_of(name)
        config = complete(config)
    return (Segmentation if config.task == Segmentation.task else Classification)(config)
