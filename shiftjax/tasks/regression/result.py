"""The audit of a saved model of fields."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shiftjax.evaluation.audit import result
from shiftjax.evaluation.measures import Function
from shiftjax.evaluation.metrics import METRICS
from shiftjax.evaluation.sides import Side, with_weights
from shiftjax.log import say
from shiftjax.tasks.regression.measure import ERRORS, FieldMeasure, mean_over
from shiftjax.weights.description import Saved

_FORECASTS = ("model", "baseline", "persistence", "mean")
_SHOWN_STEPS = 5


@dataclasses.dataclass(frozen=True)
class FieldAudit:
    """A model's errors on fields. Print it for a table.

    Attributes:
        metrics: Those of the trainer's results. A comparison adds the `baseline`'s.
        by_step: For each forecast, the VRMSE at each step of a rollout.
        spectrum: The power of the `truth` and of one step's `error`, by wavenumber.
        example: For some steps of the first rollout, the truth and the model's output.
        circumstances: What lies behind them.
    """

    metrics: Mapping[str, Any]
    by_step: Mapping[str, Sequence[float]]
    spectrum: Mapping[str, Sequence[float]]
    example: Mapping[int, tuple[np.ndarray, np.ndarray]]
    circumstances: Mapping[str, Any]

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes audit.json, and a report.html that needs no other file."""
        from shiftjax.tasks.regression.report import render

        curves = {"vrmse_by_step": self.by_step, "spectrum": self.spectrum}
        page = render(self.summary, self.tables(), **vars(self))
        result.write(folder, overwrite, {**self.metrics, **self.circumstances, **curves}, page)

    def tables(self) -> list[list[tuple[str, ...]]]:
        """The means over the fields, and then each field's errors, as text."""
        metrics, forecasts = self.metrics, {"model": self.metrics, **self.metrics}
        keys = [key for key in METRICS if key in metrics]
        means = [
            (
                who.capitalize(),
                *(f"{forecasts[who][x]:.3g}" if x in forecasts[who] else "" for x in keys),
            )
            for who in _FORECASTS
            if who in forecasts
        ]
        own = [
            (name, who.capitalize(), *(f"{x:.3g}" for x in errors.values()))
            for name, field in metrics["fields"].items()
            for who, errors in field.items()
        ]
        heads = ("RMSE", "nRMSE", "VRMSE", "Rollout RMSE", "Rollout nRMSE", "Rollout VRMSE")
        return [
            [("Forecast", *(METRICS[key].title for key in keys)), *means],
            [("Field", "Forecast", *heads)[: len(own[0])], *own],
        ]

    @property
    def summary(self) -> str:
        text = "{examples} examples of the split {split!r}"
        text += ", and {rollouts} rollout(s) of {rollout_steps} steps" * bool(self.by_step)
        return text.format(**self.circumstances) + ". RMSE is in each field's own units."

    def __str__(self) -> str:
        tables = ("\n".join(result.as_columns(table)) for table in self.tables())
        return "\n\n".join(tables) + f"\n{self.summary}"


def audit_saved(
    saved: Saved, measure: FieldMeasure, baseline: Side | None, notes: Mapping[str, Any]
) -> FieldAudit:
    """Measures a model with and without its anchor, and beside a baseline with the same weights."""
    side, bind = Side(saved.description), with_weights(saved)
    say(*notes["remarks"])

    def curves(rollout: np.ndarray | None) -> list[list[float]]:
        return (
            []
            if rollout is None
            else mean_over(rollout[:, :, ERRORS.index("vrmse")], -1).T.tolist()
        )

    function, unanchored = side.functions(bind)
    metrics, rollout = measure.metrics(function, unanchored)
    by_step = dict(zip(measure.predictors, curves(rollout), strict=False))
    if baseline is not None:
        plain = baseline.functions(bind)[0]
        theirs, rollout = measure.metrics(plain, plain)
        metrics["baseline"] = {key: x for key, x in theirs.items() if key in METRICS}
        by_step |= zip(["baseline"], curves(rollout), strict=False)
        for name, field in theirs["fields"].items():
            metrics["fields"][name]["baseline"] = field["model"]
    circumstances = {
        **side.circumstances,
        **measure.counts(),
        "split": measure.clips.split,
        "seed": measure.seed,
        **notes,
    }
    return FieldAudit(
        metrics, by_step, measure.spectrum(function), _example(measure, function), circumstances
    )


def _example(measure: FieldMeasure, function: Function) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    clips = measure.rollouts
    (trajectory, frames), start = clips.locate(0), np.stack([clips.input(0)] * measure.batch_size)
    shown = np.linspace(0, clips.steps - 1, _SHOWN_STEPS).round()
    return {
        step + 1: (clips.dataset.truth(trajectory, frames[step : step + 1])[0], output[0])
        for step, output in enumerate(measure.outputs(function, start, clips.steps))
        if step in shown
    }
