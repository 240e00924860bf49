"""Trains a Swin and an A-Swin alike, and shows how each responds when the image moves.

python examples/demo.py --workdir=runs/demo
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.evaluation import plots, shifts
from shiftjax.training.config_files import DEFAULT, load_config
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


def probabilities(classify: shifts.Classifier, images: np.ndarray, boundary: str) -> np.ndarray:
    """Class probabilities `(images, shifts, classes)` as the images move down and to the right."""
    views = (shifts.shifted(images, np.array([[-step, -step]]), boundary) for step in SHIFTS)
    return np.stack([jax.nn.softmax(classify(view)) for view in views], axis=1)


def save_picture(config: ConfigDict, workdir: Path, path: Path) -> None:
    experiment = Classification(config)
    batch = next(iter(experiment.evaluation_batches()))
    classifiers = {name: experiment.forward(*shiftjax.load(workdir / name)) for name in MODELS}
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

    figure = plots.plot_shift_responses(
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
