"""What this machine can spare for reading data, and a cache that stays within that."""

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import psutil
from PIL import Image

# What one worker process takes: it imports JAX, and has queues to the trainer.
_WORKER_BYTES, _WORKER_DESCRIPTORS = 2**29, 16
_OTHER_DESCRIPTORS = 256
_MOST_FOR_A_DEVICE = 16
_MOST_THREADS = 8  # they run at once only while Pillow works
_OVERHEAD = 2**10  # of the Python objects round the pixels of a cache's entry
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_SHARED_MEMORY = Path("/dev/shm")


def cores() -> int:
    """How many may read. On a CPU the model needs nearly all of them."""
    count = int(joblib.cpu_count())  # within a container's or a job's share
    if jax.default_backend() == "cpu":
        return count // 8
    return min(count - count // 8, _MOST_FOR_A_DEVICE * jax.local_device_count())


def memory() -> int:
    """The bytes that decoded images, or else worker processes, may take."""
    return min([psutil.virtual_memory().available, *_memory_limits()]) // (4 * _neighbours())


def shared_memory() -> int:
    """The bytes that workers' batches may take on their way. A container may have only 64 MB."""
    if not _SHARED_MEMORY.is_dir():
        return memory()
    return 3 * shutil.disk_usage(_SHARED_MEMORY).free // (4 * _neighbours())


def usual_workers() -> int:
    return min(cores(), memory() // _WORKER_BYTES)


def usual_threads() -> int:
    return min(max(cores(), 1), _MOST_THREADS)


def most_workers(wanted: int) -> int:
    """How many of them the limit on open files leaves room for."""
    limit = allow_open_files(_OTHER_DESCRIPTORS + _WORKER_DESCRIPTORS * wanted)
    return max(min(wanted, (limit - _OTHER_DESCRIPTORS) // _WORKER_DESCRIPTORS), 0)


def allow_open_files(needed: int) -> int:
    """Raises a limit that is below `needed` as far as the system allows, and returns the limit."""
    if sys.platform == "win32":
        return needed
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < needed:
        with contextlib.suppress(ValueError, OSError):
            limit = needed if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            soft = limit
    return soft if soft >= 0 else needed


class Cache:
    """Keeps every entry or, if they would not fit, none: a shuffled set seldom meets a part again.

    Args:
        count: The number of entries.
        expected: The bytes of a typical one.
        copies: The processes that each keep their own.
    """

    def __init__(self, count: int, expected: float, copies: int = 1) -> None:
        self._room = memory() // copies
        self.keeps = count * (expected + _OVERHEAD) <= self._room
        self._entries: dict[int, Any] = {}

    def get(self, index: int, load: Callable[..., Any], *arguments: Any) -> Any:
        if index in self._entries:
            return self._entries[index]
        entry = load(index, *arguments)
        if self.keeps and self._room > 0:  # the estimate may have been too low
            self._room -= bytes_of(entry) + _OVERHEAD
            self._entries[index] = entry
        return entry


def bytes_of(x: Any) -> int:
    """Those of the images and the arrays in an entry."""
    if isinstance(x, Image.Image):
        return x.width * x.height * (1 if x.mode == "L" else 4)
    if isinstance(x, tuple):
        return sum(map(bytes_of, x))
    x = getattr(x, "pixels", x)
    return x.nbytes if isinstance(x, np.ndarray) else 0


def _neighbours() -> int:
    """The trainers that may share this machine: a Slurm job has one for each of a node's GPUs."""
    return min(jax.process_count(), max(8 // jax.local_device_count(), 1))


def _memory_limits() -> Iterator[int]:
    """Those of a container or a job, which psutil does not see, in either version of cgroups."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        file, group = "memory.limit_in_bytes" if controllers else "memory.max", Path(name[1:])
        for path in (_CGROUPS / controllers / x / file for x in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such limit, or "max"
                yield int(path.read_text())
