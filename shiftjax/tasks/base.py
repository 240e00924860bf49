"""What a task brings: its models' names, its config keys, its metrics and its code."""

import dataclasses
import operator
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from shiftjax.tasks.config_types import Kind


class Metric(NamedTuple):
    """`of_sum` makes its value of the sum of the examples' outcomes, and of their number."""

    title: str
    meaning: str
    of_sum: Callable[[Any, int], Any] = operator.truediv


def percentage(passed: Any, count: int) -> Any:
    return 100 * passed / count


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """One kind of problem that models are trained for.

    Attributes:
        name: As `config.task` and a saved model give it.
        suffix: What the names of its models end in.
        in_backbone: Tells whether a model's top-level module is kept for another task.
        preprocessing: The class of its models' preprocessing.
        new_preprocessing: Makes that for another task's backbone, from a side, `mean`, `std` and
            `raw`.
        keys: Its own config keys, each with its default and its kind.
        metrics: Its own metrics, in the order of a report.
        score: The metric by which the best weights are chosen.
        higher_is_better: The direction of the score.
        flags: For `"predict"` and `"evaluate"`, the flags that it takes and some task does not.
        as_lines: Makes the text that `shiftjax predict` prints of one of its answers.
        code: Its `"experiment"` class, and its `"audit"` and `"predict"` functions. The audit of
            images also takes a `"plan"`. They are named and not imported, so that opening a model
            loads no trainer and no data library.
    """

    name: str
    suffix: str
    in_backbone: Callable[[str], bool]
    preprocessing: type
    new_preprocessing: Callable[..., Any]
    keys: Mapping[str, tuple[Any, Kind]]
    metrics: Mapping[str, Metric]
    score: str
    higher_is_better: bool
    flags: Mapping[str, tuple[str, ...]]
    as_lines: Callable[[Mapping[str, Any]], list[str]]
    code: Mapping[str, str]

    def load(self, part: Literal["experiment", "audit", "plan", "predict"]) -> Any:
        return pkgutil.resolve_name(self.code[part])

    def beats(self, score: float, record: float) -> bool:
        return score > record if self.higher_is_better else score < record
