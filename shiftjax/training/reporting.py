"""The progress bar, the TensorBoard log and the profiler's trace."""

import contextlib
import functools
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm.auto import tqdm

from shiftjax.errors import one_line

# In a bucket, each flush uploads the whole log.
_FLUSH_SECONDS = 30


class Reporter:
    """Shows a run's progress and records its scalars."""

    def __init__(self, logdir: str, name: str, steps: range, batch_size: int, unit: str) -> None:
        self._logdir = epath.Path(logdir)
        with self._writing():
            self._logdir.mkdir(parents=True, exist_ok=True)
            # Not SummaryWriter: on a full disk its thread dies, and the next write blocks for ever.
            self._writer = EventsWriter(str(self._logdir / "events"), f".{steps.start}")
            # This hides what an interrupted run logged after its last checkpoint.
            restart = SessionLog(status=SessionLog.START)
            self._writer.write_event(Event(step=steps.start + 1, session_log=restart))
        if steps:
            resumed = f" to resume from step {steps.start}" if steps.start else ""
            print(f"Compiling {name}{resumed}", file=sys.stderr, flush=True)
        # The bar starts after the first step, whose compilation would spoil the time left.
        self._bar: tqdm | None = None
        self._new_bar = functools.partial(
            tqdm,
            desc=name,
            total=steps.stop,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]",
            mininterval=0.1 if sys.stderr.isatty() else 10,
            dynamic_ncols=True,
        )
        self._batch_size, self._unit = batch_size, unit
        self._step, self._time = steps.start, time.perf_counter()
        self._flushed = self._time

    def progress(self, step: int, metrics: Mapping[str, float]) -> None:
        """Reports the training steps since the last call."""
        steps, now = step - self._step, time.perf_counter()
        throughput = steps * self._batch_size / (now - self._time)
        self._step, self._time = step, now
        self.scalars(step, "train", metrics)
        if self._bar is None:
            self._bar = self._new_bar(initial=step)
            return
        self.scalars(step, "train", {f"{self._unit}_per_second": throughput})
        status = f"{throughput:.0f} {self._unit}/s, loss {metrics['loss']:.3f}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(steps)

    def scalars(self, step: int, group: str, values: Mapping[str, Any]) -> None:
        with self._writing():
            for name, value in values.items():
                if not isinstance(value, Mapping):  # a table by class is for results.json
                    summary, now = scalar(f"{group}/{name}", value), time.time()
                    self._writer.write_event(Event(step=step, wall_time=now, summary=summary))
            if time.perf_counter() - self._flushed > _FLUSH_SECONDS:
                self._writer.flush()
                self._flushed = time.perf_counter()

    def end_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def close(self) -> None:
        self.end_bar()
        with self._writing():
            self._writer.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"Cannot write the log in {self._logdir}: {error.strerror or one_line(error)}. "
                "The checkpoints are untouched, so fix that and run the same command again."
            ) from error


class Profile:
    """Traces the steps from the first to the last of `span`, for TensorBoard or Perfetto."""

    def __init__(self, logdir: str, span: tuple[int, int] | None) -> None:
        self._logdir, self._is_tracing = logdir, False
        self._steps = range(span[0], span[1] + 1) if span else range(0)

    def before(self, step: int, state: Any) -> None:
        """Starts or ends the trace, once the step that gave `state` has run."""
        if (step in self._steps) == self._is_tracing:
            return
        jax.block_until_ready(state)
        if self._is_tracing:
            self.close()
        else:
            jax.profiler.start_trace(self._logdir)
            self._is_tracing = True

    def close(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            jax.profiler.stop_trace()
