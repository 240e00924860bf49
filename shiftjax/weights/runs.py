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
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from shiftjax.errors import UsageError, one_line
from shiftjax.weights.description import Description, Saved, Variables
from shiftjax.weights.migrations import Stored, upgrade

# Not "checkpoints": Colab's file browser hides what is in folders of that name.
_FOLDER = "steps"
# The key under which `progress` holds the checksum of all its other keys.
OWN_SUM = "own_checksum"
# What is known to mean damage: a missing file, JSON that is none or lacks a key, and what
# TensorStore says of bytes that are wrong, too few or absent.
_DAMAGE = (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError)
_DAMAGED_ARRAYS = re.compile(
    "^(DATA_LOSS|OUT_OF_RANGE|NOT_FOUND):|Error decoding|ZSTD_decompress|Truncated Zstd-compressed"
)

T = TypeVar("T")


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
    while folder.is_dir():
        before = set(folder.iterdir())
        try:
            paths = ocp.utils.checkpoint_steps_paths(folder)
        except (FileNotFoundError, ValueError):
            if before == set(folder.iterdir()):
                raise
        else:
            if paths or before == set(folder.iterdir()):  # a live run may have changed the folder
                return sorted((x for x in paths if x.name.isdecimal()), key=lambda x: -int(x.name))
    return []


def latest_checkpoint(workdir: str | os.PathLike[str]) -> epath.Path | None:
    """Returns the newest checkpoint that was written to its end, if there is one."""
    return next(iter(all_checkpoints(workdir)), None)


def open_run(workdir: str | os.PathLike[str]) -> Saved | None:
    """Opens the model in a run's newest checkpoint, or in the very checkpoint that is named."""
    if _meant(workdir) is None:
        return None
    description = Description.from_json(_newest(workdir, lambda x: read_json(x, "description")))

    def read(checkpoint: epath.Path) -> Variables:
        # Without a sharding, Orbax would look for the devices that saved the run.
        mesh = jax.sharding.Mesh(jax.local_devices()[:1], "device")
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            jax.eval_shape(description.initialise, jax.random.key(0)),
        )
        has_ema = (checkpoint / "ema").exists() or "ema" in read_progress(checkpoint)["checksums"]
        item = "ema" if has_ema else "variables"
        variables = read_arrays(checkpoint, item, target)
        check_sum(checkpoint, item, partial_sum(variables))
        return dict(jax.device_get(variables))

    return Saved(description, lambda: _newest(workdir, read))


def read_config(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns a run's config by dotted keys, or nothing if `source` is not a run."""
    return {} if _meant(source) is None else _newest(source, read_stored).config


def read_stored(checkpoint: epath.Path) -> Stored:
    return upgrade(read_json(checkpoint, "description"), read_json(checkpoint, "config"))


def stored_run(workdir: epath.Path) -> Stored | None:
    """Returns what the newest checkpoint with a sound description and config has of them."""
    for checkpoint in all_checkpoints(workdir):
        with contextlib.suppress(DamagedCheckpoint):
            return read_stored(checkpoint)
    return None


def workdir_of(source: str | os.PathLike[str]) -> epath.Path | None:
    """Returns the folder of the run that a source is, or is a part of."""
    if (checkpoint := _meant(source)) is None:
        return None
    folder = checkpoint.parent.parent
    is_best = folder.name == "best" and steps_folder(folder.parent).is_dir()
    return folder.parent if is_best else folder


def _meant(workdir: str | os.PathLike[str]) -> epath.Path | None:
    is_checkpoint = (absolute(workdir) / "description").is_dir()
    return absolute(workdir) if is_checkpoint else latest_checkpoint(workdir)


def _newest(workdir: str | os.PathLike[str], read: Callable[[epath.Path], T]) -> T:
    """Reads the checkpoint that is meant. If a live run deletes it meanwhile, the next serves."""
    while (checkpoint := _meant(workdir)) is not None:
        try:
            found = read(checkpoint)
        except (DamagedCheckpoint, OSError):
            if _meant(workdir) == checkpoint:
                raise
        else:
            # Half deleted, it would pass for one that has no checksums and no moving average.
            if (checkpoint / "progress").exists() or _meant(workdir) == checkpoint:
                return found
    raise UsageError(
        f"{workdir} was deleted while it was read. Give the run's folder, for its newest weights."
    )


# Both readers use Orbax's handlers directly. Its checkpointers end on a barrier, at which the
# other processes would wait in vain for one that found its part damaged.
def read_json(checkpoint: epath.Path, item: str) -> dict[str, Any]:
    """Reads the `description`, the `config` or the `progress`, and verifies its checksum."""
    with _reading(checkpoint):
        value = dict(ocp.JsonCheckpointHandler().restore(checkpoint / item))
    if item != "progress":
        check_sum(checkpoint, item, json_sum(value))
    elif (stored := value.pop(OWN_SUM, None)) not in (None, json_sum(value)) or (
        stored is None and not isinstance(value.get("checksums"), dict)
    ):
        raise DamagedCheckpoint(checkpoint, "the checksum of its progress is wrong.")
    return value


def read_arrays(checkpoint: epath.Path, item: str, target: Any) -> Any:
    """Reads the `variables`, `ema` or `optimizer`, with the shapes and shardings of `target`."""
    with _reading(checkpoint), contextlib.closing(ocp.StandardCheckpointHandler()) as handler:
        (checkpoint / item / "_METADATA").stat()  # without it Orbax tries an older format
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
    """Only known damage is called so, since a trainer sets a damaged checkpoint aside."""
    try:
        try:
            yield
        except Exception as error:
            cause = error.__cause__ or error  # Orbax wraps TensorStore's in a bare Exception
            if not (isinstance(cause, _DAMAGE) or _DAMAGED_ARRAYS.search(str(cause))):
                raise
            _reach_files(checkpoint)  # Orbax takes a file that it cannot reach for a missing one
            raise DamagedCheckpoint(checkpoint, one_line(cause)) from error
    except DamagedCheckpoint:
        raise
    except Exception as error:
        raise OSError(
            f"Cannot read the checkpoint {checkpoint} just now. Run the same command again. If it "
            f"is damaged after all, move it out of {checkpoint.parent} to use the one before. "
            f"Cause: {one_line(error.__cause__ or error) or type(error).__name__}"
        ) from error


def _reach_files(folder: epath.Path) -> None:
    """Raises whatever keeps the storage from answering for a folder's files."""
    for path in folder.iterdir():
        if path.stat().is_directory:
            _reach_files(path)
