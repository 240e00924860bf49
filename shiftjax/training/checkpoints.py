"""Saving a run, and taking it up again."""

import json
import os
from typing import Any

import orbax.checkpoint as ocp
from ml_collections import ConfigDict

from shiftjax.errors import UsageError
from shiftjax.training.config import complete, flatten
from shiftjax.training.steps import TrainState
from shiftjax.weights import runs
from shiftjax.weights.description import Description

_KEPT = 3
# These leave the weights as they would have been, so a resumed run may change them.
_MAY_CHANGE = (
    "log_every",
    "eval_every",
    "checkpoint_every",
    "data.data_dir",
    "data.eval_split",
    "evaluation.max_shift",
)


class Checkpoints:
    """The checkpoints of one run. Saves are atomic and go on in the background until `close`."""

    def __init__(
        self, workdir: str | os.PathLike[str], config: ConfigDict, description: Description
    ) -> None:
        """Raises, before it writes anything, if `workdir` holds a different run."""
        self._description = description
        self._config = _settings(config, description)
        folder = runs.steps_folder(workdir)
        if "[" in str(folder):  # Orbax takes the path for a pattern, and misses its own files
            raise UsageError(f"Orbax cannot save under a path with square brackets: {folder}.")
        self._latest = runs.latest_checkpoint(workdir)
        if self._latest is not None:
            self._check_same_run(workdir)
        options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder, options=options)

    @property
    def first_step(self) -> int:
        """The steps already taken when the run was opened."""
        return 0 if self._latest is None else int(self._latest.name)

    def restore(self, target: TrainState) -> TrainState | None:
        """Returns the state at `first_step`, shaped and sharded like `target`, if one was saved."""
        if self._latest is None:
            return None
        items = target._asdict().items()
        return TrainState(*(runs.read_arrays(self._latest, *item) for item in items))

    def save(self, step: int, state: TrainState) -> None:
        items = ocp.args.Composite(
            description=ocp.args.JsonSave(self._description.to_json()),
            config=ocp.args.JsonSave(self._config),
            variables=ocp.args.StandardSave(state.variables),
            optimizer=ocp.args.StandardSave(state.optimizer),
        )
        self._manager.save(step, args=items)

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()

    def _check_same_run(self, workdir: str | os.PathLike[str]) -> None:
        assert self._latest is not None
        saved = Description.from_json(runs.read_json(self._latest, "description"))
        config = _settings(runs.read_json(self._latest, "config"), saved)
        differences = [
            f"{key} was {config.get(key)!r} and is now {value!r}"
            for key, value in self._config.items()
            if key not in _MAY_CHANGE and config.get(key) != value
        ]
        if not differences and saved.metadata != self._description.metadata:
            differences = ["the data has other classes or another preprocessing"]
        if differences:
            raise UsageError(
                f"{workdir} holds a different run: {'; '.join(differences)}. "
                "Choose another workdir, or the same settings to resume."
            )


def _settings(config: ConfigDict | dict[str, Any], description: Description) -> dict[str, Any]:
    """Every key and model option, as JSON holds them. One added since a save gets its default."""
    options = {f"model.{name}": value for name, value in description.options.items()}
    values = flatten(complete(config)) | options | {"task": description.task}
    stored: dict[str, Any] = json.loads(json.dumps(values))
    return stored
