"""The checkpoints in a run's folder, and how to read them.

Each is an Orbax checkpoint `WORKDIR/steps/STEP`. It has the model's `description` and `variables`,
their moving average `ema` if the run keeps one, and the trainer's `config`, `optimizer` state and
`progress`.
"""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from shiftjax.errors import UsageError, one_line
from shiftjax.weights.description import Description, Saved, Variables

# Not "checkpoints": Colab's file browser hides what is in folders of that name.
_FOLDER = "steps"
# Failures of the network, the rights or the machine, which say nothing of the files.
_PASSING = re.compile(
    r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|UNAUTHENTICATED):"
    r"|(Connection\w*|Connector|Http|Memory|Permission|Timeout)Error\(|Too many open files"
)


class DamagedCheckpoint(UsageError):
    """A checkpoint that cannot be read, or that is not what was written."""

    def __init__(self, checkpoint: epath.Path, cause: str) -> None:
        super().__init__(
            f"Cannot read the checkpoint {checkpoint}. If it is damaged, move it out of "
            f"{checkpoint.parent} to use the one before. Cause: {cause}"
        )
        self.cause = cause


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    """Returns a path as Orbax needs it."""
    place = epath.Path(path)
    return place if "://" in str(place) else place.expanduser().resolve()


def steps_folder(workdir: str | os.PathLike[str]) -> epath.Path:
    """Returns the folder of a run's checkpoints."""
    return absolute(workdir) / _FOLDER


def all_checkpoints(workdir: str | os.PathLike[str]) -> list[epath.Path]:
    """Returns the checkpoints that were written to their end, newest first."""
    folder = steps_folder(workdir)
    paths = ocp.utils.checkpoint_steps_paths(folder) if folder.is_dir() else []
    return sorted((x for x in paths if x.name.isdecimal()), key=lambda x: -int(x.name))


def latest_checkpoint(workdir: str | os.PathLike[str]) -> epath.Path | None:
    """Returns the newest checkpoint that was written to its end, if there is one."""
    return next(iter(all_checkpoints(workdir)), None)


def open_run(workdir: str | os.PathLike[str]) -> Saved | None:
    """Opens the model in a run's newest checkpoint, or in the very checkpoint that is named."""
    if (checkpoint := _meant(workdir)) is None:
        return None
    description = Description.from_json(read_json(checkpoint, "description"))

    def read() -> Variables:
        # Without a sharding, Orbax would look for the devices that saved the run.
        sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            jax.eval_shape(description.initialise, jax.random.key(0)),
        )
        has_ema = (checkpoint / "ema").exists() or "ema" in read_progress(checkpoint)["checksums"]
        item = "ema" if has_ema else "variables"
        variables = read_arrays(checkpoint, item, target)
        check_sum(checkpoint, item, partial_sum(variables))
        return dict(jax.device_get(variables))

    return Saved(description, read)


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns a run's config by dotted keys, or nothing if `source` is not a run."""
    checkpoint = _meant(source)
    return {} if checkpoint is None else read_json(checkpoint, "config")


def _meant(workdir: str | os.PathLike[str]) -> epath.Path | None:
    is_checkpoint = (absolute(workdir) / "description").is_dir()
    return absolute(workdir) if is_checkpoint else latest_checkpoint(workdir)


# Both readers use Orbax's handlers directly. Its checkpointers end on a barrier, at which the
# other processes would wait in vain for one that found its part damaged.
def read_json(checkpoint: epath.Path, item: str) -> dict[str, Any]:
    """Reads the `description`, the `config` or the `progress`."""
    with _reading(checkpoint):
        return dict(ocp.JsonCheckpointHandler().restore(checkpoint / item))


def read_arrays(checkpoint: epath.Path, item: str, target: Any) -> Any:
    """Reads the `variables`, `ema` or `optimizer`, with the shapes and shardings of `target`."""
    with _reading(checkpoint), contextlib.closing(ocp.StandardCheckpointHandler()) as handler:
        return handler.restore(checkpoint / item, args=ocp.args.StandardRestore(target))


def read_progress(checkpoint: epath.Path) -> dict[str, Any]:
    """Reads the `progress`, without which a checkpoint is still valid."""
    is_stored = (checkpoint / "progress").exists()
    return {"checksums": {}, **(read_json(checkpoint, "progress") if is_stored else {})}


def own_parts(tree: Any) -> Iterator[np.ndarray]:
    """Yields this process's share of some arrays. Over all processes, each element comes once."""
    for x in jax.tree.leaves(tree):
        yield from (np.asarray(part.data) for part in x.addressable_shards if not part.replica_id)


def partial_sum(tree: Any) -> int:
    """This process's share of a checksum that is the same however the arrays are sharded."""
    words = (np.frombuffer(part.tobytes(), np.uint32) for part in own_parts(tree))
    return sum(int(x.sum(dtype=np.uint64)) for x in words) % 2**32


def json_sum(value: Any) -> int:
    """The checksum of a JSON item."""
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def check_sum(checkpoint: epath.Path, item: str, total: int) -> None:
    """Raises unless an item's `json_sum`, or all its `partial_sum`s, are as when it was saved."""
    if (read_progress(checkpoint)["checksums"].get(item, total) - total) % 2**32:
        raise DamagedCheckpoint(checkpoint, f"the checksum of its {item} is wrong.")


@contextlib.contextmanager
def _reading(checkpoint: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps some failures of TensorStore in a bare Exception
        if _PASSING.search(f"{error!r} {error.__cause__!r}"):
            raise OSError(
                f"Cannot read the checkpoint {checkpoint} just now. Run the same command again. "
                f"Cause: {one_line(error)}"
            ) from error
        raise DamagedCheckpoint(checkpoint, one_line(error)) from error
