"""The progress bar and the TensorBoard log."""

import functools
import sys
import time
from collections.abc import Mapping
from typing import Any

from tensorboardX import SummaryWriter
from tqdm.auto import tqdm


class Reporter:
    """Shows a run's progress and records its scalars."""

    def __init__(self, logdir: str, name: str, steps: range, batch_size: int) -> None:
        # Purging hides what an interrupted run logged after its last checkpoint.
        self._writer = SummaryWriter(logdir, purge_step=steps.start + 1)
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
        self._batch_size = batch_size
        self._step, self._time = steps.start, time.perf_counter()

    def progress(self, step: int, metrics: Mapping[str, float]) -> None:
        """Reports the training steps since the last call."""
        steps, now = step - self._step, time.perf_counter()
        throughput = steps * self._batch_size / (now - self._time)
        self._step, self._time = step, now
        self.scalars(step, "train", metrics)
        if self._bar is None:
            self._bar = self._new_bar(initial=step)
            return
        self.scalars(step, "train", {"images_per_second": throughput})
        status = f"{throughput:.0f} images/s, loss {metrics['loss']:.3f}"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(steps)

    def scalars(self, step: int, group: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if not isinstance(value, Mapping):  # a table by class is for results.json
                self._writer.add_scalar(f"{group}/{name}", value, step)

    def end_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def close(self) -> None:
        self.end_bar()
        self._writer.close()
