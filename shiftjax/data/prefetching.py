"""Keeps a few batches ready ahead of the step that needs them."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from shiftjax.errors import check_integer

T = TypeVar("T")
Placed = TypeVar("Placed")

_END: Any = object()


def prefetched(
    batches: Iterable[T], place: Callable[[T], Placed], depth: int = 2
) -> Generator[Placed, None, None]:
    """Yields `place` of each batch, which a thread works out up to `depth` batches ahead.

    An error is raised in its batch's turn. However this generator ends, it closes `batches`.
    """
    # Grain's own prefetching takes only iterators that can save their state.
    check_integer("depth", depth)
    iterator = iter(batches)

    def fetch() -> Placed:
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
