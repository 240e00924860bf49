"""The audit of a model of fields as one HTML page."""

import io
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shiftjax.evaluation.audit.report import add, add_png, add_table, page
from shiftjax.evaluation.metrics import METRICS
from shiftjax.tasks.regression.predict.films import SHOWN_FIELDS, draw_field, limits_of, panel_size

_BASELINES = (
    "Persistence repeats the latest frame. The mean is that of the training data, at each point."
)
_SPECTRUM = (
    "The spectrum is along the width, or along the height if only that wraps. Patches of 4 points "
    "that leave a pattern show as a peak at the dotted line, or at twice that wavenumber."
)


def render(
    summary: str,
    tables: Sequence[Sequence[Sequence[str]]],
    *,
    metrics: Mapping[str, Any],
    by_step: Mapping[str, Sequence[float]],
    spectrum: Mapping[str, Sequence[float]],
    example: Mapping[int, tuple[np.ndarray, np.ndarray]],
    circumstances: Mapping[str, Any],
) -> str:
    body, meanings = (
        Element("body"),
        (f"{x.title}: {x.meaning}." for key, x in METRICS.items() if key in metrics),
    )
    add_table(body, *tables[0])
    add(body, "p", " ".join([*meanings, _BASELINES]), "note")
    add(body, "h2", "Errors by step and by scale" if by_step else "Errors by scale")
    patch = circumstances["options"]["patch"]
    _add_figure(body, _curves(by_step, spectrum, patch), "The errors as curves")
    add(body, "p", _SPECTRUM.replace("of 4", f"of {patch}"), "note")
    add(body, "h2", "Each field")
    add_table(body, *tables[1])
    for channel, name in enumerate(list(metrics["fields"])[:SHOWN_FIELDS]):
        add(body, "h2", f"The first example: {name}")
        _add_figure(
            body, _frames(example, channel), f"The truth, the output and the error of {name}"
        )
    return page(body, summary, circumstances, is_comparison="baseline" in metrics)


def _curves(
    by_step: Mapping[str, Sequence[float]], spectrum: Mapping[str, Sequence[float]], patch: int
) -> Figure:
    figure = Figure((11, 3.6), layout="constrained")
    *steps, scales = np.ravel(figure.subplots(1, 1 + bool(by_step)))
    for axes in steps:
        for name, errors in by_step.items():
            axes.plot(range(1, len(errors) + 1), errors, marker=".", label=name.capitalize())
        axes.set(xlabel="Step of the rollout", ylabel="VRMSE", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    for name, label in {"truth": "The fields", "error": "The error of one step"}.items():
        power = np.array(spectrum[name][1:])
        scales.semilogy(range(1, len(power) + 1), np.where(power > 0, power, np.nan), label=label)
    scales.axvline(2 * len(power) / patch, color="grey", linestyle=":")
    scales.set(xlabel="Wavenumber", ylabel="Power, of the normalised fields")
    # A band that the data leaves empty would squeeze all else to the top.
    scales.set_ylim(bottom=max(scales.get_ylim()[0], np.median(power) / 100))
    scales.legend()
    return figure


def _frames(example: Mapping[int, tuple[np.ndarray, np.ndarray]], channel: int) -> Figure:
    truths, outputs = np.array(list(example.values()))[..., channel].swapaxes(0, 1)
    width, height = panel_size(truths[0])
    figure = Figure((width * len(truths) + 1, 3 * height), layout="constrained")
    grid = figure.subplots(3, len(truths), squeeze=False)
    rows = {"Truth": truths, "Model": outputs, "Error": outputs - truths}
    for row, (label, frames) in zip(grid, rows.items(), strict=True):
        limits = limits_of(frames if label == "Error" else truths)
        drawn = [draw_field(axes, frame, limits) for axes, frame in zip(row, frames, strict=True)]
        row[0].set_ylabel(label)
        if drawn[0] is not None:
            figure.colorbar(drawn[0], ax=row, pad=0.01)
    for axes, step in zip(grid[0], example, strict=True):
        axes.set_title(f"Step {step}" * (len(example) > 1))
    return figure


def _add_figure(body: Element, figure: Figure, caption: str) -> None:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    picture = add_png(add(body, "figure"), file.getvalue(), caption)
    picture.set("style", f"max-width: {round(110 * figure.get_figwidth())}px")
