"""Each evaluation image's outcomes. Kept, they let runs from any two days be compared in pairs.

python -m experiments.pretrained.outcomes WORKDIR SPLIT FILES [the flags of `shiftjax train`]

FILES is JSON. It maps each .npz file to the options of `load` that the run is measured with.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shiftjax import cli
from shiftjax.data.splits import name_of
from shiftjax.evaluation.measures import Settings
from shiftjax.evaluation.sides import Side, with_weights
from shiftjax.tasks import task_named
from shiftjax.tasks.classification import audit as classifiers
from shiftjax.tasks.images.plan import Data
from shiftjax.tasks.segmentation import audit as segmenters
from shiftjax.tasks.segmentation.data.labels import SETTINGS, Labelling
from shiftjax.weights import runs
from shiftjax.weights.adapting import adapt
from shiftjax.weights.loading import open_saved

_PLANS = {"classification": classifiers.plan, "segmentation": segmenters.plan}


def measure(workdir: str, split: str, options: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The outcomes behind a task's metrics, as `shiftjax evaluate` finds them for a run."""
    saved, config = adapt(open_saved(workdir), options), runs.read_config(workdir)
    task = task_named(saved.description.task)
    labelling = Labelling(**{x: config[f"data.{x}"] for x in SETTINGS if f"data.{x}" in config})
    data = Data(config["data.name"], split, config["data.data_dir"], None, True, False, labelling)
    shift, seed = config["evaluation.max_shift"], config["seed"]
    settings = Settings(max_shift=shift, worst_shift=0, batch_size=32, seed=seed, cases=0)
    plan = _PLANS[task.name](saved.description, data, settings, None)
    findings = plan.measure(Side(saved.description), with_weights(saved)).findings(plan.examples)
    found = [finding.outcomes for finding in findings]
    return {key: np.array([x[key] for x in found]) for key in task.metrics if key in found[0]}


def main(workdir: str, split: str, files: Mapping[str, Any], flags: Sequence[str]) -> int:
    """Trains or resumes a run, and then writes its outcomes on a split."""
    # The trainer's own evaluation would take as long again, so its results.json has two images.
    flags = [*flags, f"--workdir={workdir}", f"--config.data.eval_split={name_of(split)}[-2:]"]
    if status := cli.main(["train", *flags]):
        return status
    for file, options in files.items():
        outcomes = measure(workdir, split, options)
        partial = Path(file).with_suffix(".partial.npz")
        partial.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(partial, **outcomes)  # type: ignore[arg-type]
        partial.replace(file)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4:]))
