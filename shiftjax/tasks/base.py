"""What a task brings: its settings, its metrics, and what each command does with its models."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.metrics import Metric
from shiftjax.settings import Setting
from shiftjax.weights.description import Saved

if TYPE_CHECKING:
    from shiftjax.tasks.experiment import Experiment

Answer = Mapping[str, Any]
ExperimentClass = type["Experiment"]


class Subject(NamedTuple):
    """A model to audit: with its options, as it was saved, and its config if it is a run.

    `settings` has those of `evaluate`, by their keywords.
    """

    source: str
    saved: Saved
    original: Saved
    config: Mapping[str, Any]
    settings: Mapping[str, Any]

    def chosen(self, keyword: str, key: str, default: Any = None) -> Any:
        """Returns a setting if it was given, or else the run's own key, or else the default."""
        values = self.settings[keyword], self.config.get(key)
        return next((x for x in values if x is not None), default)


class Task(abc.ABC):
    """One kind of problem. Its methods import what they need, so that reading a config is quick.

    Attributes:
        name: As `config.task` and a saved model give it.
        suffix: What the names of its models end in. Tasks may share one.
        settings: Those that it has beside `tasks.shared.SETTINGS`.
        metrics: Its own, in the order of a report.
        score: The metric by which the best weights are chosen.
    """

    name: str
    suffix: str = ""
    settings: Sequence[Setting] = ()
    metrics: Mapping[str, Metric]
    score: str
    higher_is_better: bool = True

    @abc.abstractmethod
    def experiment(self) -> ExperimentClass:
        """Returns what brings a run its data, its loss and its evaluation."""

    @abc.abstractmethod
    def audit(self, subject: Subject) -> Audit:
        """Measures a saved model."""

    @abc.abstractmethod
    def predict(self, saved: Saved, inputs: Sequence[str], **settings: Any) -> Iterator[Answer]:
        """Yields an answer for each input, which JSON can hold."""

    def lines(self, answer: Answer) -> list[str]:
        """Words an answer for a reader."""
        return [f"{key}: {value}" for key, value in answer.items()]
