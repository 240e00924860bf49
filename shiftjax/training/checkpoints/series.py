"""Writing a series of checkpoints in the background."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from shiftjax.data import listing
from shiftjax.distributed import hosts
from shiftjax.errors import UsageError, one_line
from shiftjax.weights import runs

_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Leaves the question to the loop.

        Asking JAX also tells it how far this host has come. Orbax asks from a thread, about a step
        long past, and the hosts could then settle on a step to stop at that one had passed.
        """
        return False


class Series:
    """Saves atomically, and deletes an old checkpoint only when a new one is complete.

    Each series needs a `name` of its own. Otherwise hosts that have written one would release
    those that wait for another, which would count as complete too soon.
    """

    def __init__(self, workdir: epath.Path, keep: int, name: str) -> None:
        self._workdir, self._step = workdir, 0
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep,
            cleanup_tmp_directories=True,
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                barrier_sync_key_prefix=name
            ),
        )
        if not listing.is_remote(str(workdir)):
            with self._saving():
                refusal = _renaming_fails(Path(workdir)) if hosts.is_primary() else ""
            if hosts.total(bool(refusal)):
                raise UsageError(
                    f"The file system of {workdir} cannot rename a folder{refusal}, which is how "
                    "a checkpoint is completed. If it is a mounted bucket, give its gs:// path."
                )
        with self._saving():
            self._manager = _Manager(runs.steps_folder(workdir), options=options)

    def save(self, step: int, arrays: Mapping[str, Any], texts: Mapping[str, Any]) -> None:
        """Starts to save items of arrays and of JSON. `texts["progress"]` gains the checksums."""
        if hosts.total(not all(np.isfinite(x).all() for x in runs.own_parts(arrays))):
            raise not_finite("The weights", step)
        sums = hosts.total([runs.partial_sum(tree) for tree in arrays.values()]) % 2**32
        checksums = dict(zip(arrays, sums.tolist(), strict=True))
        checksums |= {name: runs.json_sum(x) for name, x in texts.items() if name != "progress"}
        progress = {**texts["progress"], "checksums": checksums}
        progress[runs.OWN_SUM] = runs.json_sum(progress)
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


def _renaming_fails(workdir: Path) -> str:
    """Tries what the first save would do, which may be hours away. Gives the cause in brackets."""
    workdir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trial-", dir=workdir) as trial:
        (folder := Path(trial, "unfinished")).mkdir()
        (folder / "file").touch()
        try:
            folder.rename(folder.with_name("finished"))
        except OSError as error:
            return f" ({error.strerror})"
    return ""


def not_finite(what: str, step: int) -> UsageError:
    return UsageError(
        f"{what} stopped being finite by step {step}. Earlier checkpoints are untouched. "
        "Try a lower optimizer.learning_rate in a new workdir."
    )
