"""The checkpoints in a run's folder, and how to read them.

Each is an Orbax checkpoint `WORKDIR/steps/STEP` of four items: the model's `description` and
`variables`, and the trainer's `config` and `optimizer` state.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from shiftjax.errors import UsageError, one_line
from shiftjax.weights.description import Description, Saved, Variables

# Not "checkpoints": Colab's file browser hides what is in folders of that name.
_FOLDER = "steps"


def steps_folder(workdir: str | os.PathLike[str]) -> epath.Path:
    """Returns the folder of a run's checkpoints, as the absolute path that Orbax needs."""
    return epath.Path(workdir).expanduser().resolve() / _FOLDER


def latest_checkpoint(workdir: str | os.PathLike[str]) -> epath.Path | None:
    """Returns the newest checkpoint that was written to its end, if there is one."""
    folder = steps_folder(workdir)
    steps = ocp.utils.checkpoint_steps(folder) if folder.is_dir() else []
    return folder / str(max(steps)) if steps else None


def open_run(workdir: str | os.PathLike[str]) -> Saved | None:
    """Opens the model in the newest checkpoint, if there is one."""
    if (checkpoint := latest_checkpoint(workdir)) is None:
        return None
    description = Description.from_json(read_json(checkpoint, "description"))

    def read() -> Variables:
        # Without a sharding, Orbax would look for the devices that saved the run.
        sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        target = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            jax.eval_shape(description.initialise, jax.random.key(0)),
        )
        return dict(jax.device_get(read_arrays(checkpoint, "variables", target)))

    return Saved(description, read)


def read_json(checkpoint: epath.Path, item: str) -> dict[str, Any]:
    """Reads the `description` or the `config`."""
    with _reading(checkpoint), ocp.Checkpointer(ocp.JsonCheckpointHandler()) as checkpointer:
        stored: dict[str, Any] = checkpointer.restore(checkpoint / item)
    return stored


def read_arrays(checkpoint: epath.Path, item: str, target: Any) -> Any:
    """Reads the `variables` or the `optimizer` state, with the shapes and shardings of `target`."""
    with _reading(checkpoint), ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(checkpoint / item, target)


@contextlib.contextmanager
def _reading(checkpoint: epath.Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps some failures of TensorStore in a bare Exception
        raise UsageError(
            f"Cannot read the checkpoint {checkpoint}. If it is damaged, move it out of "
            f"{checkpoint.parent} to use the one before. Cause: {one_line(error)}"
        ) from error
