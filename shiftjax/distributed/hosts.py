"""The processes of a run: joining them, and the little that they exchange outside the step."""

import contextlib
import hashlib
import io
import json
import os
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from shiftjax.errors import UsageError, one_line

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
# How long a process that has failed waits for the others to do the same.
_FAILING_SECONDS = 15
# NFS remembers for up to a minute that a name was missing, and every host has looked for the run.
_LOOKUP_SECONDS = 65


def join_cluster() -> None:
    """Joins the processes of a TPU pod or of a scheduler's job, which JAX finds by itself."""
    try:
        jax.distributed.initialize()
    except ValueError as error:
        raise UsageError(
            "Found no cluster. Give `coordinator`=HOST:PORT, `processes`=N and `process`=I in "
            f"place of `distributed`. Cause: {one_line(error)}"
        ) from error


def join(coordinator: str, count: int, index: int) -> None:
    """Joins `count` processes. Number 0 listens at `coordinator`, and nothing is looked up."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal():
        raise UsageError(f"`coordinator` must be HOST:PORT, got {coordinator!r}.")
    if not 0 <= index < count:
        raise UsageError(f"`process` must be from 0 to below `processes`={count}, got {index}.")
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if host in _LOOPBACK else None,
    )


def exit_even_alone(status: int) -> None:
    """Ends this process soon. At its exit JAX would wait for the others, and then abort."""
    if jax.distributed.is_initialized():
        timer = threading.Timer(_FAILING_SECONDS, os._exit, [status])
        timer.daemon = True
        timer.start()


def is_primary() -> bool:
    """Tells whether this is the one process that reports."""
    return jax.process_index() == 0


def only_primary_prints() -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if is_primary() else contextlib.redirect_stderr(io.StringIO())


def gather(values: Any) -> np.ndarray:
    """Stacks an array from every process. All must call it."""
    values = np.asarray(values)
    if jax.process_count() == 1:
        return values[None]
    # As bytes, since JAX would cut 64 bits to 32.
    gathered = multihost_utils.process_allgather(np.frombuffer(values.tobytes(), np.uint8))
    return np.frombuffer(gathered.tobytes(), values.dtype).reshape(-1, *values.shape)


def total(values: Any) -> np.ndarray:
    """Sums an array over the processes. All must call it."""
    return np.asarray(gather(values).sum(axis=0))


def wait_for_all() -> None:
    gather(0)


def check_same(settings: Mapping[str, Any]) -> None:
    """Raises on every process unless all have the same values."""
    texts = (json.dumps(x).encode() for x in settings.values())
    digests = [int.from_bytes(hashlib.sha256(text).digest()[:4]) for text in texts]
    if len(set(gather(len(digests)))) > 1:
        raise UsageError("The processes train different models. Start all with one command.")
    columns = gather(digests).T
    if keys := [key for key, x in zip(settings, columns, strict=True) if len(set(x)) > 1]:
        raise UsageError(
            f"The processes differ in {', '.join(keys)}. Give all the same command and data."
        )


def check_shared(folder: epath.Path) -> None:
    """Raises on every process unless all see the same `folder`."""
    if jax.process_count() == 1:
        return
    marker = folder / f".shared-{gather(np.frombuffer(uuid.uuid4().bytes, np.uint64))[0, 0]}"
    if is_primary():
        folder.mkdir(parents=True, exist_ok=True)
        marker.write_text("")
    wait_for_all()
    for _ in range(_LOOKUP_SECONDS):
        if (seen := gather(marker.exists())).all():
            break
        time.sleep(1)
    if is_primary():
        marker.unlink()
    if not seen.all():
        raise UsageError(
            f"Process {np.argmin(seen)} does not see the workdir of process 0. All write parts of "
            "each checkpoint, so use a gs:// path or a shared file system."
        )
