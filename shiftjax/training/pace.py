"""How fast a run trains, and how long its devices wait for data."""

import contextlib
import operator
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax

T = TypeVar("T")


class Lap(NamedTuple):
    """Some steps, the seconds that they took, and those in which the devices had no batch."""

    steps: int = 0
    seconds: float = 0.0
    waited: float = 0.0

    def plus(self, other: "Lap") -> "Lap":
        return Lap(*map(operator.add, self, other))

    def figures(self, batch_size: int, unit: str) -> dict[str, Any]:
        """The rate and the share of the time spent waiting, which are None without steps."""
        rate, share = None, None
        if self.steps:
            rate, share = self.steps * batch_size / self.seconds, self.waited / self.seconds
        return {f"{unit}_per_second": rate, "input_wait": share}


class Pace:
    """Times the steps after the first, which compiles.

    The host runs ahead of the devices, so it often waits for a batch while they still have work.
    A thread therefore notes when each step ends, and only the wait after that counts.
    """

    def __init__(self) -> None:
        self.total = Lap()
        self._watcher = ThreadPoolExecutor(1, thread_name_prefix="pace")
        self._end: Future[float] | None = None
        self._waits: list[tuple[Future[float], float, float]] = []
        self._start = time.perf_counter()

    def timed(self, batches: Iterable[T]) -> Iterator[T]:
        """Yields the batches, and notes when each was asked for and when it came."""
        asked = time.perf_counter()
        for batch in batches:
            if self._end is not None:
                self._waits.append((self._end, asked, time.perf_counter()))
            yield batch
            asked = time.perf_counter()

    def watch(self, result: Any) -> None:
        """Takes a result of the step that has just been started."""
        self._end = self._watcher.submit(_when_ready, result)

    def lap(self) -> Lap:
        """Ends a lap. The devices must have finished its steps."""
        waited = sum(max(came - max(asked, end.result()), 0) for end, asked, came in self._waits)
        now, steps = time.perf_counter(), len(self._waits)
        lap = Lap(steps, now - self._start, waited) if steps else Lap()
        self.total, self._start, self._waits = self.total.plus(lap), now, []
        return lap

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves other work out of the time."""
        if self._end is not None:
            self._end.result()  # the steps that are under way do count
        start = time.perf_counter()
        yield
        self._start += time.perf_counter() - start

    def close(self) -> None:
        self._watcher.shutdown(wait=False, cancel_futures=True)


def _when_ready(result: Any) -> float:
    jax.block_until_ready(result)
    return time.perf_counter()
