"""Keeps a few batches ready ahead of the step that needs them."""

import atexit
import collections
import functools
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from shiftjax.errors import check_integer

P = ParamSpec("P")
T = TypeVar("T")
Placed = TypeVar("Placed")

_END: Any = object()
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
    for generator in list(_OPEN):
        if generator.gi_suspended:
            generator.close()
            time.sleep(0.1)  # Grain frees shared memory in a thread that nothing waits for


@closed_at_exit
def prefetched(
    batches: Iterable[T], place: Callable[[T], Placed], depth: int = 2
) -> Generator[Placed, None, None]:
    """Yields `place` of each batch, which a thread works out up to `depth` batches ahead.

    An error is raised in its batch's turn. However this generator ends, it closes `batches`.
    """
    # Grain's own prefetching takes only iterators that can save their state.
    check_integer("depth", depth)
    iterator = iter(batches)

    def fetch() -> Any:
        batch = next(iterator, _END)
        return _END if batch is _END else place(batch)

    thread = ThreadPoolExecutor(1, thread_name_prefix="prefetch")
    try:
        pending = collections.deque(thread.submit(fetch) for _ in range(depth))
        while (placed := pending.popleft().result()) is not _END:
            pending.append(thread.submit(fetch))
            yield placed
    finally:
        thread.shutdown(cancel_futures=True)
        if hasattr(iterator, "close"):
            iterator.close()
