"""Keeps a few batches ready on the devices, ahead of the step that needs them."""

import atexit
import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar

import grain

P = ParamSpec("P")
T = TypeVar("T")
Placed = TypeVar("Placed")

_OPEN: weakref.WeakSet[Any] = weakref.WeakSet()


def closed_at_exit(function: Callable[P, T]) -> Callable[P, T]:
    """Closes a function's generators at exit, while the modules they clean up with still exist."""

    @functools.wraps(function)
    def start(*arguments: P.args, **options: P.kwargs) -> T:
        _OPEN.add(generator := function(*arguments, **options))
        return generator

    return start


@atexit.register
def _close_all() -> None:
    # A prefetching thread must stop before the generator that it reads is closed.
    for generator in sorted(_OPEN, key=lambda x: x.__name__ != prefetched.__name__):
        if generator.gi_suspended:
            generator.close()
            time.sleep(0.1)  # Grain frees shared memory in a thread that nothing waits for


class _Stateless(map):  # type: ignore[type-arg]
    """Grain prefetches only from iterators that have a state. Ours start again from a step."""

    get_state = dict


@closed_at_exit
def prefetched(
    batches: Generator[T, None, None], place: Callable[[T], Placed], depth: int = 2
) -> Generator[Placed, None, None]:
    """Yields `place` of each batch, which a thread works out while `depth` others wait.

    An error is raised in its batch's turn. However this generator ends, it closes `batches`.
    """
    ahead = grain.experimental.ThreadPrefetchDatasetIterator(_Stateless(place, batches), depth)
    with contextlib.closing(batches), contextlib.closing(ahead):
        yield from ahead
