"""Writing a series of checkpoints in the background."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from shiftjax.errors import UsageError, one_line
from shiftjax.training import hosts
from shiftjax.weights import runs

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")


class Series:
    """Saves atomically, and deletes an old checkpoint only when a new one is complete."""

    def __init__(self, workdir: epath.Path, keep: int) -> None:
        self._workdir, self._step = workdir, 0
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, cleanup_tmp_directories=True)
        with self._saving():
            self._manager = ocp.CheckpointManager(runs.steps_folder(workdir), options=options)
        logging.getLogger("absl").addFilter(_has_no_traceback)

    def save(self, step: int, arrays: Mapping[str, Any], texts: Mapping[str, Any]) -> None:
        """Starts to save items of arrays and of JSON. `texts["progress"]` gains the checksums."""
        if hosts.total(not all(np.isfinite(x).all() for x in runs.own_parts(arrays))):
            raise not_finite("The weights", step)
        sums = hosts.total([runs.partial_sum(tree) for tree in arrays.values()]) % 2**32
        progress = {**texts["progress"], "checksums": dict(zip(arrays, sums.tolist(), strict=True))}
        items = ocp.args.Composite(
            **{name: ocp.args.StandardSave(tree) for name, tree in arrays.items()},
            **{name: ocp.args.JsonSave(x) for name, x in {**texts, "progress": progress}.items()},
        )
        self.wait()
        self._step = step
        with self._saving():
            self._manager.save(step, args=items)

    def check(self) -> None:
        """Raises if a save has failed, without waiting for one."""
        if not self._manager.is_saving_in_progress():
            self.wait()

    def wait(self) -> None:
        with self._saving():
            self._manager.wait_until_finished()

    def close(self) -> None:
        """Waits for the last save."""
        with self._saving():
            self._manager.close()
        logging.getLogger("absl").removeFilter(_has_no_traceback)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore reports a full disk as a ValueError
            full = _NO_ROOM.search(f"{error} {error.__cause__}")
            latest = runs.latest_checkpoint(self._workdir)
            raise OSError(
                f"Cannot save {f'step {self._step} ' if self._step else ''}in {self._workdir}: "
                f"{full[0] if full else one_line(error)}. "
                + (f"The checkpoint of step {latest.name} is intact. " if latest else "")
                + f"{'Make room' if full else 'Fix that'} and run the same command again."
            ) from error


def not_finite(what: str, step: int) -> UsageError:
    return UsageError(
        f"{what} stopped being finite by step {step}. Earlier checkpoints are untouched. "
        "Try a lower optimizer.learning_rate in a new workdir."
    )


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Orbax logs a failure from each of its threads, and then raises it."""
    return not record.exc_info
