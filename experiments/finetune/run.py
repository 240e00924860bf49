"""Compares `--config=finetune` with a ridge probe of the frozen features, on few CIFAR-10 images.

python -m experiments.finetune.run DIR

DIR holds {train,test}/CLASS/. A run takes the first images of each class, by name. The recipe was
chosen on later images of the training split. A finished run in --workdir is only measured again.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from shiftjax.tasks.classification.training import ClassifierExperiment
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train

# Each model's source, and the side of its input.
MODELS = {
    "DINOv2-S": ("facebook/dinov2-small", 56),
    "Swin-T": ("microsoft/swin-tiny-patch4-window7-224", 64),
}
TEST_IMAGES = 1000
_FOLDS = 10
_PENALTIES = np.logspace(-2, 6, 17)


def ridge(features: np.ndarray, labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Labels `others`, with the penalty that has the least squared error in cross-validation.

    It shares no code with the trainer's own probe.
    """
    features, targets = features.astype(float), np.eye(labels.max() + 1)[labels]

    def scores(rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
        """`(penalties, queries, classes)`."""
        x, y = features[rows], targets[rows]
        u, singular, vt = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
        left, right = (queries - x.mean(axis=0)) @ vt.T, u.T @ (y - y.mean(axis=0))
        gains = singular / (singular**2 + _PENALTIES[:, None])
        return np.asarray(left * gains[:, None] @ right + y.mean(axis=0))

    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS  # each has every class
    errors = sum(
        np.square(scores(~held, features[held]) - targets[held]).sum(axis=(1, 2))
        for held in folds == np.arange(_FOLDS)[:, None]
    )
    return np.asarray(scores(folds >= 0, others)[np.argmin(errors)].argmax(axis=1))


def probe_top1(config: ConfigDict) -> float:
    """That of the ridge probe, on what the head reads under the run's own preprocessing."""
    experiment = create_experiment(config)
    assert isinstance(experiment, ClassifierExperiment)
    assert experiment.pretrained is not None
    variables = experiment.pretrained.read()
    others, truth = experiment.features(variables, experiment.eval_source)
    found = ridge(*experiment.features(variables, experiment.train_source), others)
    return float(100 * np.mean(found == truth))


def copy_first(split: Path, count: int, target: Path) -> None:
    classes = sorted(x for x in split.iterdir() if x.is_dir())
    for folder in classes:
        (target / folder.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(folder.iterdir())[: count // len(classes)]:
            shutil.copy(file, target / folder.name)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", metavar="DIR", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("runs/finetune"))
    parser.add_argument("--images", type=int, nargs="+", default=[100, 1000], metavar="N")
    flags = parser.parse_args(arguments)

    print("| Model | Side | Training images | Ridge probe | `finetune` |\n|---|---|---|---|---|")
    for count in flags.images:
        data = flags.workdir.absolute() / f"data_{count}"
        copy_first(flags.data / "train", count, data / "train")
        copy_first(flags.data / "test", TEST_IMAGES, data / "test")
        for title, (name, side) in MODELS.items():
            changes = {"model.name": name, "data.name": data, "data.image_size": side}
            config = load_config("finetune", changes)
            probe, tuned = probe_top1(config), train(config, flags.workdir / f"{title}_{count}")
            figures = f"{count:,} | {probe:.1f} | {tuned['top1']:.1f}"
            print(f"| {title} | {side} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
