"""The progress bar or its lines, the TensorBoard log and the profiler's trace."""

import contextlib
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
from shiftjax.log import say
from shiftjax.training.pace import Lap

# In a bucket, each flush uploads the whole log.
_FLUSH_SECONDS = 30
# Between two lines of progress, where there is no bar.
_LINE_SECONDS = 10
# A wait is worth a remark from this share on. A first epoch may be slower than the rest, so until
# the end the wait must also have lasted the longer of these seconds.
_LARGE_WAIT, _LEAST_WAIT, _LONG_WAIT = 0.1, 2, 30
_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]"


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
            say(f"Compiling {name}{resumed}")
        self._bar: tqdm | None = None
        self._name, self._steps, self._batch_size, self._unit = name, steps, batch_size, unit
        self._flushed = self._printed = time.perf_counter()
        self._has_advised = False

    def progress(self, step: int, metrics: Mapping[str, float], lap: Lap, total: Lap) -> None:
        """Reports the training steps since the last call, which are `lap`."""
        self.scalars(step, "train", metrics)
        if self._bar is None:  # only now, since the compilation would spoil the time left
            looks = {"bar_format": _BAR, "disable": None, "dynamic_ncols": True}
            self._bar = tqdm(desc=self._name, initial=step, total=self._steps.stop, **looks)
        if not lap.steps:
            return
        self.scalars(step, "train", lap.figures(self._batch_size, self._unit))
        status = f"{self._pace(lap)}, loss {metrics['loss']:.3f}"
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(lap.steps)
        elif time.perf_counter() - self._printed > _LINE_SECONDS:
            left = tqdm.format_interval((self._steps.stop - step) * total.seconds / total.steps)
            self._say(f"{self._name}: step {step}/{self._steps.stop}, {left} left, {status}")
        self._advise(total, _LONG_WAIT)

    def end(self, total: Lap) -> None:
        """Reports the pace of the whole run."""
        self._end_bar()
        if total.steps:
            self._say(f"{self._name}: trained to step {self._steps.stop} at {self._pace(total)}")
        self._advise(total, _LEAST_WAIT)

    def _pace(self, lap: Lap) -> str:
        rate, share = lap.figures(self._batch_size, self._unit).values()
        return f"{rate:.{int(rate < 100)}f} {self._unit}/s, {share:.0%} waiting for data"

    def _advise(self, total: Lap, least: float) -> None:
        share = total.waited / total.seconds if total.waited > least else 0
        if share > _LARGE_WAIT and not self._has_advised:
            self._has_advised = True
            self._say(
                f"The devices have waited for data {share:.0%} of the time. If the run's cores are "
                "all busy, give it more, or store the data in a form that is quicker to read, such "
                "as smaller photos. If some are idle, copy the data to a local disk, or raise "
                "config.data.workers."
            )

    def _say(self, line: str) -> None:
        say(line)
        self._printed = time.perf_counter()

    def scalars(self, step: int, group: str, values: Mapping[str, Any]) -> None:
        with self._writing():
            for name, value in values.items():
                if not isinstance(value, Mapping):  # a table by class is for results.json
                    summary, now = scalar(f"{group}/{name}", value), time.time()
                    self._writer.write_event(Event(step=step, wall_time=now, summary=summary))
            if time.perf_counter() - self._flushed > _FLUSH_SECONDS:
                self._writer.flush()
                self._flushed = time.perf_counter()

    def _end_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def close(self) -> None:
        self._end_bar()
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
