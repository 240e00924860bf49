"""A profiler trace of some steps."""

from typing import Any

import jax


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
