"""Grain's worker processes, made to live exactly as long as the trainer needs them."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import grain
import jax

from shiftjax.data.pipeline import machine
from shiftjax.errors import UsageError
from shiftjax.log import say

# Terminals and schedulers send these to the whole group, while the trainer still needs batches.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Beyond two queues of its own length, a worker has this many elements in shared memory.
_IN_HAND = 3


def within_limits(wanted: int, ahead: int, size: int) -> tuple[int, int]:
    """Returns how many workers there is room for, and how many elements each may keep ready.

    Between them they should keep `ahead` elements, which have `size` bytes each.
    """
    if not wanted:
        return 0, 0
    room = machine.shared_memory() // size
    limits = {"shared memory (/dev/shm)": room // (2 + _IN_HAND)}
    limits["the limit on open files"] = machine.most_workers(wanted)
    if multiprocessing.current_process().daemon:  # as in a Pool
        limits["a daemonic process, which may start none,"] = 0
    cause, count = min(limits.items(), key=lambda x: x[1])
    if count < wanted:
        say(f"Reading with {count} worker(s) and not {wanted}: {cause} has room for no more.")
    if not count:
        return 0, 0
    return count, min(-(-ahead // count), (room // count - _IN_HAND) // 2)


def in_processes(elements: grain.MapDataset, count: int, ahead: int) -> Generator[Any, None, None]:
    """Yields the elements in order, from `count` processes that each keep `ahead`."""
    count = min(count, len(elements))

    def outcome(index: int) -> Any:
        # An error travels as a value. Raised, it would cut short the first round, below.
        try:
            return elements[index]
        except UsageError as error:
            return error
        except Exception as error:
            error.add_note(f"In a data worker:\n{traceback.format_exc()}")
            return error

    outcomes = grain.MapDataset.range(len(elements)).map(outcome)
    options = grain.MultiprocessingOptions(count, per_worker_buffer_size=ahead)
    in_order = outcomes.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    with contextlib.closing(iter(in_order.mp_prefetch(options, _set_up_worker))) as iterator:
        # Grain closes only the workers that it has had an element from.
        with _script_hidden(), ThreadPoolExecutor(1, initializer=_block_stop_signals) as thread:
            first_round = thread.submit(list, itertools.islice(iterator, count)).result()
        for _ in range(len(elements)):
            element = first_round.pop(0) if first_round else next(iterator)
            if isinstance(element, Exception):
                raise element
            yield element


@contextlib.contextmanager
def _script_hidden() -> Generator[None, None, None]:
    """Keeps new workers from running the user's script again, which may have no `__main__` guard.

    They need nothing from it, since Grain pickles its functions by value. Python skips a main
    module whose spec has this name.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def _block_stop_signals() -> None:
    """Blocks them in this thread, and so in the workers it starts, from before their imports."""
    if hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # starting it later would unblock them
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _set_up_worker(_index: int, _count: int) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    jax.config.update("jax_platforms", "cpu")  # the accelerator belongs to the trainer
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
