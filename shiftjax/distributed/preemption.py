"""Stopping in good order on SIGTERM or Ctrl-C."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

import jax
from jax.experimental import multihost_utils

from shiftjax.errors import Preempted


class Preemption:
    """Turns a signal into an exception: at once, or where there are steps to lose, after a save.

    With several processes SIGTERM goes to JAX's coordination service, which finds a step that
    none has passed without making the devices wait. So there it acts only between steps.
    """

    def __init__(self) -> None:
        self._signal: int | None = None
        self._is_deferred = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        numbers = [signal.SIGTERM] * (jax.process_count() == 1)
        # A shell keeps Ctrl-C from its background jobs, and a program may have a use for it.
        numbers += [signal.SIGINT] * (signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        self._previous = {x: signal.signal(x, self._handle) or signal.SIG_DFL for x in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this, the caller asks `stops_after` after every step."""
        self._is_deferred = True
        yield
        self._is_deferred = False
        if self._signal is not None:
            self._handle(self._signal)

    def stops_after(self, taken: int) -> bool:
        """Tells every process at the same step that it is time to save and stop.

        `taken` counts from one, also in a resumed run: JAX answers an early signal with step 1.
        """
        if jax.process_count() > 1:
            return bool(multihost_utils.reached_preemption_sync_point(taken))
        return self._signal is not None

    def notice(self, saved: int | None = None) -> BaseException:
        """What to raise, once this step is saved or if nothing needs to be."""
        is_interrupt = self._signal == signal.SIGINT
        kind, cause = (KeyboardInterrupt, "Ctrl-C") if is_interrupt else (Preempted, "SIGTERM")
        if saved is None:
            return kind(f"Stopped by {cause} with nothing unsaved. Run it again to resume.")
        return kind(f"Saved step {saved} after {cause}. Run it again to resume.")

    def _handle(self, number: int, *_: object) -> None:
        self._signal = number
        if number == signal.SIGINT:  # a second Ctrl-C does not wait
            signal.signal(number, signal.default_int_handler)
        if not self._is_deferred:
            self._is_deferred = True  # a second SIGTERM must not break into the clean-up
            raise self.notice()
        if jax.process_count() > 1:
            os.kill(os.getpid(), signal.SIGTERM)
