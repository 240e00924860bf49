"""Trains a Swin and an A-Swin alike, and shows how each responds when the image moves.

python examples/demo.py --workdir=runs/demo
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Function
from shiftjax.evaluation.shifts import shifted
from shiftjax.training.config_files import DEFAULT, load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from shiftjax.training.tasks.classification import Classification

MODELS = ("swin_micro", "a_swin_micro")
COLUMNS = {
    "top1": "Top-1",
    "c_cons": "C-Cons",
    "c_cons_without_anchor": "C-Cons, no anchor",
    "s_cons": "S-Cons",
}
SHIFTS = np.arange(-6, 7)
PICTURED = 4
KINDS = {"circular": "circular shift", "open": "real shift"}

LEGEND = """\
Percent of {examples} held-out images. Both models had the same recipe and shift augmentation.
C-Cons: two circular shifts of up to {max_shift} pixels get the same label.
S-Cons: the same for real shifts, where background enters at the border.
On this black background real shifts are nearly circular, so expect a lower S-Cons on photos.
The anchor breaks ties in the adaptive model. The baseline has none."""


def table(outcomes: Mapping[str, Mapping[str, Any]]) -> str:
    lines = [f"{'Model':14}" + "".join(f"{title:>{len(title) + 4}}" for title in COLUMNS.values())]
    for name, outcome in outcomes.items():
        cells = (f"{outcome[key]:{len(title) + 4}.2f}" for key, title in COLUMNS.items())
        lines.append(f"{name:14}" + "".join(cells))
    return "\n".join(lines)


def probabilities(classify: Function, images: np.ndarray, boundary: str) -> np.ndarray:
    """Class probabilities `(images, shifts, classes)` as the images move down and to the right."""
    views = (shifted(images, np.array([[-step, -step]]), boundary) for step in SHIFTS)
    return np.stack([jax.nn.softmax(classify(view)) for view in views], axis=1)


def plot_shift_responses(
    images: np.ndarray,
    titles: Sequence[str],
    shifts: np.ndarray,
    probabilities: Mapping[str, Mapping[str, np.ndarray]],
    *,
    trained_shift: int,
) -> Figure:
    """Draws images, and under each its true class's probability against the shift.

    Args:
        images: `(count, height, width, channels)`, on any scale.
        titles: The true class of each image.
        shifts: The shifts in pixels, `(steps,)`.
        probabilities: By boundary and then by model, arrays `(count, steps)`.
        trained_shift: The largest shift seen in training. That range is shaded.
    """
    rows = 1 + len(probabilities)
    figure = Figure(figsize=(2.6 * len(images), 1.9 * rows), dpi=120, layout="constrained")
    axes = figure.subplots(rows, len(images), squeeze=False, height_ratios=[2] + [3] * (rows - 1))
    for axis, image, title in zip(axes[0], images, titles, strict=True):
        axis.imshow(np.squeeze(image - image.min()) / (np.ptp(image) or 1), cmap="gray")
        axis.set_title(title)
        axis.set_axis_off()
    for row, (boundary, models) in zip(axes[1:], probabilities.items(), strict=True):
        for index, axis in enumerate(row):
            for name, curves in models.items():
                axis.plot(shifts, curves[index], marker=".", label=name)
            axis.axvspan(
                -trained_shift, trained_shift, color="0.93", label="shifts seen in training"
            )
            axis.set(ylim=(-0.03, 1.03), xlabel=f"{KINDS[boundary]} (pixels)")
            axis.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("P(true class)")
    legend = axes[1, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(legend[1]), frameon=False)
    return figure


def save_picture(config: ConfigDict, workdir: Path, path: Path) -> None:
    experiment = create_experiment(config)
    assert isinstance(experiment, Classification)
    batch = next(iter(experiment.evaluation_batches()))
    loaded = {name: shiftjax.load(workdir / name) for name in MODELS}
    classifiers = {
        name: experiment.bind(x)(model, "__call__") for name, (model, x) in loaded.items()
    }
    curves = {
        boundary: {
            name: probabilities(f, batch["image"], boundary) for name, f in classifiers.items()
        }
        for boundary in ("circular", "open")
    }
    # The first images on which either model changes its label within the measured range.
    labels = np.argmax([p for models in curves.values() for p in models.values()], axis=-1)
    labels = labels[..., np.abs(SHIFTS) <= config.evaluation.max_shift]
    steady = (labels == labels[..., :1]).all(axis=(0, 2))
    shown = np.argsort(steady, kind="stable")[:PICTURED]
    truth = batch["label"][shown]

    figure = plot_shift_responses(
        batch["image"][shown],
        [experiment.train_source.class_names[label] for label in truth],
        SHIFTS,
        {
            boundary: {name: p[shown, :, truth] for name, p in models.items()}
            for boundary, models in curves.items()
        },
        trained_shift=config.augment.max_shift,
    )
    figure.savefig(path)


def run(workdir: Path, config_name: str) -> None:
    configs = {name: load_config(config_name, {"model.name": name}) for name in MODELS}
    outcomes = {}
    for name, config in configs.items():
        print(f"Training and evaluating {name} in {workdir / name}", flush=True)
        outcomes[name] = train(config, workdir / name)
    print(f"\n{table(outcomes)}\n\n{LEGEND.format(**outcomes[MODELS[0]])}", flush=True)
    picture = workdir / "shifts.png"
    save_picture(configs[MODELS[0]], workdir, picture)
    print(f"\nThe true class's probability against the shift: {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares a Swin and an A-Swin under shifts.")
    parser.add_argument("--workdir", type=Path, default=Path("runs/demo"))
    parser.add_argument("--config", default=DEFAULT, help="a config's file or name")
    flags = parser.parse_args()
    try:
        run(flags.workdir, flags.config)
    except UsageError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("demo: Interrupted. Run it again to resume.")
