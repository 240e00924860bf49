"""Taking a run up again from its newest sound checkpoint."""

import itertools
import shlex
import warnings
from collections.abc import Mapping
from typing import Any

from etils import epath

from shiftjax.data.training_files import TrainingFiles
from shiftjax.distributed import hosts
from shiftjax.errors import UsageError
from shiftjax.tasks.experiment import Experiment
from shiftjax.training.checkpoints import identity
from shiftjax.training.steps import TrainState
from shiftjax.weights import runs


def texts_of(experiment: Experiment) -> dict[str, Any]:
    """The JSON items that tell which run a checkpoint is from."""
    description = experiment.description.to_json()
    return {"description": description, "config": identity.values_of(experiment)}


def restore(
    workdir: epath.Path, experiment: Experiment, target: TrainState
) -> tuple[int, TrainState] | None:
    """Returns the step and the state of the newest sound checkpoint, if the run has any.

    Newer, damaged ones are set aside. If `workdir` holds another run, it raises and writes nothing.
    """
    damaged: dict[epath.Path, runs.DamagedCheckpoint] = {}
    for checkpoint in runs.all_checkpoints(workdir):
        try:
            state = TrainState(**read_checked(checkpoint, experiment, target.parts))
        except runs.DamagedCheckpoint as error:
            damaged[checkpoint] = error
            continue
        for path, failure in damaged.items():
            if place := set_aside(path):
                warnings.warn(
                    f"The checkpoint {path} is damaged, and was moved to {place}. Resuming from "
                    f"step {checkpoint.name}. Cause: {failure.cause}",
                    stacklevel=2,
                )
        return int(checkpoint.name), state
    for path, failure in damaged.items():
        raise UsageError(
            f"No checkpoint in {path.parent} can be read. Restore a copy, or start again in "
            f"another workdir. Step {path.name}: {failure.cause}"
        )
    return None


def set_aside(checkpoint: epath.Path) -> epath.Path | None:
    """Moves a checkpoint out of the way. Only the process that did so is told where to."""
    place = None
    hosts.wait_for_all()
    if hosts.is_primary():
        folder = checkpoint.parent.parent / "damaged"
        names = (f"{checkpoint.name}.{n}" if n else checkpoint.name for n in itertools.count())
        place = next(x for name in names if not (x := folder / name).exists())
        folder.mkdir(exist_ok=True)
        # In a bucket, a folder exists only by its files.
        (folder / "README.txt").write_text("These checkpoints could not be read.\n")
        checkpoint.rename(place)
    hosts.wait_for_all()
    return place


def read_checked(
    checkpoint: epath.Path, experiment: Experiment, targets: Mapping[str, Any]
) -> dict[str, Any]:
    """Reads items of arrays. Raises on all processes if one finds damage, or another run."""
    try:
        _check_same_run(checkpoint, experiment)
        items = {name: runs.read_arrays(checkpoint, name, x) for name, x in targets.items()}
    except runs.DamagedCheckpoint:
        hosts.total(True)
        raise
    if hosts.total(False):
        raise runs.DamagedCheckpoint(checkpoint, "another process could not read its part.")
    for name, tree in items.items():
        runs.check_sum(checkpoint, name, int(hosts.total(runs.partial_sum(tree))))
    return items


def _check_same_run(checkpoint: epath.Path, experiment: Experiment) -> None:
    if not (found := identity.differences(runs.read_stored(checkpoint), experiment)):
        return
    workdir = checkpoint.parent.parent
    remedy = "Choose another workdir, or the same settings to resume."
    if any(x.startswith("total_steps ") for x in found):
        remedy = (
            "The learning rate's schedule follows the length, so that cannot change. To train on "
            f"from these weights, choose another workdir and add "
            f"`source`={shlex.quote(str(workdir))}."
        )
    found += TrainingFiles.read(workdir).changes(experiment.train_source.file_names)
    raise UsageError(f"{workdir} holds a different run: {'; '.join(found)}. {remedy}")
