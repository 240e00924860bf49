"""The weights that did best in validation."""

import warnings
from typing import Any

from etils import epath

from shiftjax.data.splits import kind_of
from shiftjax.distributed import hosts
from shiftjax.tasks import task_named
from shiftjax.tasks.experiment import Experiment
from shiftjax.training.checkpoints.latest import read_checked, set_aside, texts_of
from shiftjax.training.checkpoints.series import Series
from shiftjax.weights import runs


class Best:
    """Keeps them in `WORKDIR/best`, which `load` opens like any run.

    Attributes:
        record: Their step and score, and the split that it was measured on. None before any.
    """

    def __init__(self, workdir: epath.Path, experiment: Experiment, shapes: Any) -> None:
        """Raises if they are another run's, which may have ended before its first checkpoint."""
        self._experiment, source = experiment, experiment.validation_source
        self._series: Series | None = None
        self.record: dict[str, Any] | None = None
        stored = _read_progress(workdir / "best", experiment, shapes)
        # Choosing on a test split would spend it.
        if not experiment.config.eval_every or kind_of(source.split) == "test":
            return
        if stored and stored["data"] != source.fingerprint:
            if hosts.is_primary():
                message = f"{workdir / 'best'} was chosen on other images, so it stays as it is."
                warnings.warn(message, stacklevel=2)
            return
        self.record = stored and stored["best"]
        self._series = Series(workdir / "best", keep=1, name="best")

    def offer(self, step: int, variables: Any, metrics: dict[str, Any]) -> None:
        """Saves the weights if they beat the record. A step that is taken again never does."""
        experiment, source = self._experiment, self._experiment.validation_source
        task = task_named(experiment.description.task)
        score, sign = metrics[task.score], 1 if task.higher_is_better else -1
        is_best = not self.record or (
            step > self.record["step"] and sign * score > sign * self.record[task.score]
        )
        if self._series and is_best:
            self.record = {"step": step, "split": source.split, task.score: score}
            texts = {"progress": {"best": self.record, "data": source.fingerprint}}
            self._series.save(step, {"variables": variables}, texts_of(experiment) | texts)

    def wait(self) -> None:
        if self._series:
            self._series.wait()

    def close(self) -> None:
        if self._series:
            self._series.close()


def _read_progress(
    folder: epath.Path, experiment: Experiment, shapes: Any
) -> dict[str, Any] | None:
    if (checkpoint := runs.latest_checkpoint(folder)) is None:
        return None
    try:
        read_checked(checkpoint, experiment, {"variables": shapes})
        return runs.read_json(checkpoint, "progress")
    except runs.DamagedCheckpoint:
        if place := set_aside(checkpoint):
            warnings.warn(f"{checkpoint} is damaged, and was moved to {place}.", stacklevel=2)
        return None
