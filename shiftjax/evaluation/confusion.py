"""Which classes are taken for which. Classes may be many, so only pairs that occur are kept."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shiftjax.evaluation.metrics import Outcomes

# The outcome that holds an example's `cells`.
KEY = "confusion"


def cells(truth: Any, predicted: Any, count: int) -> np.ndarray:
    """Rows of a true class, a predicted one and their number. A negative truth is ignored."""
    truth, predicted = np.ravel(truth).astype(np.int64), np.ravel(predicted)
    pairs, numbers = np.unique((truth * count + predicted)[truth >= 0], return_counts=True)
    return np.stack([*np.divmod(pairs, count), numbers], axis=1)


class Confusion:
    """The number of images, or of pixels, for each true and predicted class."""

    def __init__(self, class_names: Sequence[str] | None) -> None:
        self.counts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._names, self._uses = class_names, collections.Counter(class_names or ())

    def add(self, rows: np.ndarray) -> None:
        self.counts.update({(t, p): n for t, p, n in rows.tolist() if n})

    def counting(self, outcomes: Iterable[Outcomes]) -> Iterator[Outcomes]:
        """Passes outcomes on, and adds those that have cells."""
        for own in outcomes:
            self.add(own.get(KEY, np.zeros((0, 3))))
            yield own

    def name(self, index: int) -> str:
        if self._names is None:
            return str(index)
        name = self._names[index]  # ImageNet has two cranes
        return name if self._uses[name] == 1 else f"{name} ({index})"

    def to_json(self) -> dict[str, Any]:
        """Each true class's accuracy as a percentage, and what it was taken for how often."""
        matrix: dict[str, dict[str, int]] = {}
        for (truth, predicted), number in sorted(self.counts.items()):
            matrix.setdefault(self.name(truth), {})[self.name(predicted)] = number
        accuracy = {x: 100 * row.get(x, 0) / sum(row.values()) for x, row in matrix.items()}
        return {"class_accuracy": accuracy, "confusion": matrix} if matrix else {}


def without_classes(results: Mapping[str, Any]) -> dict[str, Any]:
    """A run's results less what `Confusion.to_json` added, which would bury the rest."""
    return {key: x for key, x in results.items() if key not in ("class_accuracy", "confusion")}
