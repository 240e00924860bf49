"""Stopping in good order on SIGTERM."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

import jax
from jax.experimental import multihost_utils

from shiftjax.errors import Preempted


class Preemption:
    """Turns SIGTERM into `Preempted`: at once, or where there are steps to lose, after a save.

    With several processes the signal goes to JAX's coordination service, which finds a step that
    none has passed without making the devices wait. So there it acts only between steps.
    """

    def __init__(self) -> None:
        self._is_requested = self._is_deferred = False
        self._previous: Any = None

    def __enter__(self) -> Self:
        if jax.process_count() == 1 and threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGTERM, self._handle) or signal.SIG_DFL
        return self

    def __exit__(self, *_: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGTERM, self._previous)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this, the caller asks `stops_after` after every step."""
        self._is_deferred = True
        yield
        self._is_deferred = False
        if self._is_requested:
            self._handle()

    def stops_after(self, taken: int) -> bool:
        """Tells every process at the same step that it is time to save and stop.

        `taken` counts from one, also in a resumed run: JAX answers an early signal with step 1.
        """
        if jax.process_count() > 1:
            return bool(multihost_utils.reached_preemption_sync_point(taken))
        return self._is_requested

    def _handle(self, *_: object) -> None:
        self._is_requested = True
        if not self._is_deferred:
            self._is_deferred = True  # a second signal must not break into the clean-up
            raise Preempted("Stopped by SIGTERM with nothing unsaved. Run it again to resume.")
