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
from shiftjax.tasks import audit_saved, task_named
from shiftjax.tasks.base import Subject
from shiftjax.weights import runs
from shiftjax.weights.adapting import adapt
from shiftjax.weights.loading import open_saved


def measure(workdir: str, split: str, options: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The outcomes behind a task's metrics, as `shiftjax evaluate` finds them for a run."""
    saved = adapt(original := open_saved(workdir), options)
    settings = {"split": split, "worst_shift": 0, "cases": 0}
    subject = Subject(workdir, saved, original, runs.read_config(workdir), settings)
    found = audit_saved(subject).outcomes
    keys = task_named(saved.description.task).metrics
    return {key: np.array(found[key]) for key in keys if key in found}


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
