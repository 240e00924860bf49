"""Settings of the whole process, which are a command's to make and never the library's."""

import contextlib
import ctypes
import importlib.util
import io
import logging
import os
import platform
import sys
import warnings
from pathlib import Path
from typing import Any

import filelock
import jax

from shiftjax.data.listing import cache_folder
from shiftjax.errors import spelled

_CACHE_BYTES = 4 * 2**30
# By its number in malloc.h: one arena, no mapping of large blocks, and no trimming.
_ALLOCATOR = {-8: 1, -4: 0, -1: -1}


def set_up() -> None:
    """What a command needs wherever it is called from."""
    # With TensorFlow installed etils would write to buckets through it, and gcsfs would ask for
    # rights to a bucket's own settings. Runs are tested with neither.
    os.environ.setdefault("EPATH_USE_TF", "false")
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may be outside its encoding
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def take_over() -> None:
    """What is right only for a process that does nothing else."""
    warnings.formatwarning = lambda message, *_, **__: f"shiftjax: {spelled(str(message))}\n"
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        _drop_unfinished(_programs())
        jax.config.update("jax_compilation_cache_dir", str(_programs()))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    _keep_freed_memory()


def drop_unprinted() -> None:
    """What the standard output has no room for, Python would try again at exit, and complain."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def hide_echoes_of_failed_saves() -> None:
    """Beside the error that it raises, Orbax logs a traceback for each array, up to the exit."""

    def hook(failure: Any, previous: Any = sys.unraisablehook) -> None:
        if str(failure.exc_value) != "Event loop is closed":  # of a write that ends after the save
            previous(failure)

    sys.unraisablehook = hook
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def leave_own_cache() -> None:
    """For a run on several hosts, where only process 0 would write the cache, on its own disk.

    Restarted, it would skip a compilation in which the other GPU hosts wait for its share.
    """
    if jax.config.jax_compilation_cache_dir == str(_programs()):  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", None)


def _programs() -> Path:
    return cache_folder() / "programs"


def _drop_unfinished(cache: Path) -> None:
    """JAX writes an entry and then its time stamp. One without makes it refuse all new entries."""
    if not cache.is_dir():
        return
    # While another command holds JAX's lock, an entry may be on its way.
    with contextlib.suppress(OSError), filelock.FileLock(cache / ".lockfile", blocking=False):
        names = {path.name for path in cache.iterdir()}
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (cache / name).unlink()


def _keep_freed_memory() -> None:
    """On CPU, XLA allocates its scratch memory at every call, and glibc would map it afresh."""
    has_accelerator = any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
    is_tuned = "glibc.malloc.mmap" in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not has_accelerator and not is_tuned:
        for setting, value in _ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, value)
