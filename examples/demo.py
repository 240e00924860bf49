"""Trains two Swins and an A-Swin alike, and shows how each responds when the image moves.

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

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Function
from shiftjax.evaluation.shifts import shifted
from shiftjax.tasks.classification.training import ClassifierExperiment
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train

# By the name of its folder, each model's title and what sets it apart.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "centred": ("Swin", {"model.name": "swin_micro"}),
    "anywhere": (
        "Swin, trained anywhere",
        {"model.name": "swin_micro", "model.boundary": "circular", "augment.circular": True},
    ),
    "adaptive": ("A-Swin", {"model.name": "a_swin_micro"}),
}
COLUMNS = {
    "top1": "Top-1",
    "top1_anywhere": "Top-1, anywhere",
    "c_cons": "C-Cons",
    "c_cons_without_anchor": "C-Cons, no anchor",
    "s_cons": "S-Cons",
}
SHIFTS = np.arange(-6, 7)
PICTURED = 4
KINDS = {"circular": "circular shift", "open": "real shift"}

LEGEND = """\
Percent of {examples} held-out images. All models had the same recipe and the same filter.
Anywhere: each image is rolled to a random place. The second Swin was trained on such images.
C-Cons: two circular shifts of up to {max_shift} pixels get the same label.
S-Cons: the same for real shifts, where background enters at the border.
On this black background real shifts are nearly circular, so expect a lower S-Cons on photos.
The anchor breaks ties in the adaptive model. The baselines have none."""


def table(outcomes: Mapping[str, Mapping[str, Any]]) -> str:
    lines = [f"{'Model':24}" + "".join(f"{title:>{len(title) + 4}}" for title in COLUMNS.values())]
    for name, outcome in outcomes.items():
        cells = (f"{outcome[key]:{len(title) + 4}.2f}" for key, title in COLUMNS.items())
        lines.append(f"{name:24}" + "".join(cells))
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


def top1_anywhere(experiment: ClassifierExperiment, classify: Function) -> float:
    """The accuracy when each image has one of all its circular shifts, the same for every model."""
    rng, is_right = np.random.default_rng(0), []
    for batch in experiment.evaluation_batches():
        offsets = rng.integers(batch["image"].shape[1:3], size=(len(batch["image"]), 2))
        labels = np.argmax(classify(shifted(batch["image"], offsets, "circular")), axis=-1)
        is_right += (labels == batch["label"])[batch["counts"]].tolist()
    return 100 * float(np.mean(is_right))


def save_picture(
    experiment: ClassifierExperiment, classifiers: Mapping[str, Function], path: Path
) -> None:
    config, batch = experiment.config, next(iter(experiment.evaluation_batches()))
    curves = {
        boundary: {
            name: probabilities(f, batch["image"], boundary) for name, f in classifiers.items()
        }
        for boundary in ("circular", "open")
    }
    # The first images on which any model changes its label within the measured range.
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
    experiment = create_experiment(load_config(config_name))
    assert isinstance(experiment, ClassifierExperiment)
    outcomes, classifiers = {}, {}
    for folder, (title, changes) in MODELS.items():
        print(f"Training and evaluating {title} in {workdir / folder}", flush=True)
        outcome = train(load_config(config_name, changes), workdir / folder)
        model, variables = shiftjax.load(workdir / folder)
        classifiers[title] = classify = experiment.bind(variables)(model, "__call__")
        outcomes[title] = {**outcome, "top1_anywhere": top1_anywhere(experiment, classify)}
    print(f"\n{table(outcomes)}\n\n{LEGEND.format(**outcome)}", flush=True)
    save_picture(experiment, classifiers, picture := workdir / "shifts.png")
    print(f"\nThe true class's probability against the shift: {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares a Swin and an A-Swin under shifts.")
    parser.add_argument("--workdir", type=Path, default=Path("runs/demo"))
    parser.add_argument("--config", default="demo", help="a config's file or name")
    flags = parser.parse_args()
    try:
        run(flags.workdir, flags.config)
    except UsageError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit("demo: Interrupted. Run it again to resume.")
