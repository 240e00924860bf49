"""The driver: start or resume, step, report, save, evaluate."""

import contextlib
import json
import os
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.experimental.compilation_cache import compilation_cache
from ml_collections import ConfigDict

from shiftjax import writing
from shiftjax.data import listing
from shiftjax.data.pipeline.loader import prefetched
from shiftjax.data.source import Source
from shiftjax.data.training_files import DIGESTS
from shiftjax.distributed import hosts
from shiftjax.distributed.preemption import Preemption
from shiftjax.errors import UsageError
from shiftjax.tasks.experiment import Experiment
from shiftjax.training.checkpoints import identity
from shiftjax.training.checkpoints.best import Best
from shiftjax.training.checkpoints.latest import restore, texts_of
from shiftjax.training.checkpoints.lock import WorkdirLock
from shiftjax.training.checkpoints.series import Series, not_finite
from shiftjax.training.experiment import create_experiment, keys_spelled
from shiftjax.training.optimizer import learning_rate_schedule
from shiftjax.training.pace import Lap, Pace
from shiftjax.training.program import Program
from shiftjax.training.reporting import Profile, Reporter
from shiftjax.weights import runs

_RESULTS = "results.json"


@keys_spelled()
def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains to the config's last step, resuming from `workdir` if it has a checkpoint.

    After `jax.distributed.initialize`, every process must call it alike.

    Args:
        config: From `load_config` or `default_config`. It is checked, and left as it is.
        workdir: The run's folder or `gs://` path.

    Returns:
        The final evaluation and the run's speed, which are also written to `results.json`.

    Raises:
        Preempted: After SIGTERM, once the run is saved.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.

    Example:
        >>> results = train(load_config("demo"), "runs/demo")  # doctest: +SKIP
        >>> model, variables = shiftjax.load("runs/demo")  # doctest: +SKIP
    """
    folder = runs.absolute(workdir)
    with Preemption() as preemption, contextlib.ExitStack() as stack:
        with hosts.only_primary_prints():
            experiment = create_experiment(config, runs.stored_run(folder))
        _check_setting(experiment, folder)
        lock = stack.enter_context(contextlib.closing(WorkdirLock(folder)))
        hosts.check_shared(folder)
        if cache := experiment.config.compilation_cache:
            _keep_programs_in(str(runs.absolute(cache)))

        with contextlib.ExitStack() as writers:
            run = _Run(experiment, folder, lock, writers)
            with preemption.deferred():
                run.take_steps(preemption)
            outcome = run.outcome(folder / _RESULTS)

        lock.check()
        if hosts.is_primary():
            (partial := folder / ".results.json").write_text(json.dumps(outcome, indent=2) + "\n")
            partial.replace(folder / _RESULTS)
    hosts.wait_for_all()
    return outcome


def _keep_programs_in(folder: str) -> None:
    compilation_cache.reset_cache()
    compilation_cache.set_cache_dir(folder)
    jax.config.update("jax_compilation_cache_max_size", -1)  # a limit needs a lock on a disk
    if listing.is_remote(folder):  # XLA would put a GPU's tuning there, and knows only disks
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _check_setting(experiment: Experiment, folder: epath.Path) -> None:
    if "[" in str(folder):  # Orbax takes the path for a pattern, and misses its own files
        raise UsageError(f"Orbax cannot save under a path with square brackets: {folder}.")
    settings = identity.values_of(experiment)
    settings["the evaluation data"] = [
        source.fingerprint for source in (experiment.eval_source, experiment.validation_source)
    ]
    hosts.check_same({key: settings[key] for key in sorted(settings.keys() - identity.PATHS)})


class _Run:
    """An experiment under way in its folder. What it opens, `stack` closes."""

    def __init__(
        self,
        experiment: Experiment,
        folder: epath.Path,
        lock: WorkdirLock,
        stack: contextlib.ExitStack,
    ) -> None:
        def opened(x: Any) -> Any:
            return stack.enter_context(contextlib.closing(x))

        self.experiment, self.config, self.lock = experiment, experiment.config, lock
        config, logs = self.config, str(folder / "logs")
        self.program = Program(experiment)
        restored = restore(folder, experiment, self.program.state_shapes)
        start, self.state = restored or (0, self.program.initial_state())
        self.steps = range(start, config.total_steps)
        lock.check()
        self.best: Best = opened(Best(folder, experiment, self.program.state_shapes.variables))
        self.latest: Series = opened(Series(folder, config.keep_checkpoints, "latest"))
        self.reporter: Reporter | None = None
        if hosts.is_primary():
            writing.mark_folder(folder)
            if not (restored and (folder / DIGESTS).exists()):
                for name, data in experiment.training_files.files().items():
                    (folder / name).write_bytes(data)
            self.reporter = opened(
                Reporter(logs, config.model.name, self.steps, config.batch_size, experiment.unit)
            )
        self.pace: Pace = opened(Pace())
        self.profile = opened(Profile(logs, config.profile_steps if self.reporter else None))

    def take_steps(self, preemption: Preemption) -> None:
        experiment, config, steps = self.experiment, self.config, self.steps
        take_step, key = self.program.step_function(), self.program.step_key()
        self._validate_if_due(steps.start)  # the run may have stopped between saving and this

        unreported, texts = [], texts_of(experiment)
        batches = prefetched(experiment.training_batches(steps), experiment.layout.place)
        with contextlib.closing(batches):
            for step, batch in enumerate(self.pace.timed(batches), steps.start + 1):
                self.profile.before(step, self.state)
                self.state, metrics = take_step(self.state, batch, key, step)
                self.pace.watch(metrics)
                unreported.append(metrics)

                stops = preemption.stops_after(step - steps.start)
                saves = stops or step == steps.stop or step % config.checkpoint_every == 0
                # Only here does the host wait for the devices. It sees the loss before every save.
                if saves or step % config.log_every == 0 or step == steps.start + 1:
                    self._report(step, unreported)
                    unreported = []
                if saves:
                    self.best.wait()  # or a kill could lose weights that the run has moved past
                    self.lock.check()
                    self.latest.save(step, self.state.parts, texts | {"progress": {"step": step}})
                if stops:
                    self.latest.wait()
                    raise preemption.notice(step)
                self._validate_if_due(step)
        self.profile.close()
        self.latest.wait()
        # The host that waited longest held up the others.
        steps_taken, seconds, waited = hosts.gather(np.array(self.pace.total, float)).max(axis=0)
        self.total = Lap(int(steps_taken), float(seconds), float(waited))
        if self.reporter:
            self.reporter.end(self.total)

    def outcome(self, results: epath.Path) -> dict[str, Any]:
        """The final evaluation, and the speed of these steps or, if none, of the earlier ones."""
        metrics = self._measure(self.steps.stop, self.experiment.eval_source, shifts=True)
        best = {"best": self.best.record} if self.best.record else {}
        speed = self.total.figures(self.config.batch_size, self.experiment.unit)
        if not self.steps:
            with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
                before = json.loads(results.read_text())
                speed = {key: before.get(key) for key in speed}
        return {**metrics, **self.experiment.circumstances(), **best, **speed}

    def _measure(self, step: int, source: Source, *, shifts: bool) -> dict[str, Any]:
        experiment, weights = self.experiment, self.state.evaluated
        metrics = experiment.evaluate(experiment.layout.to_local(weights), source, shifts=shifts)
        if self.reporter:
            group = "evaluation" if source is experiment.eval_source else "validation"
            self.reporter.scalars(step, group, metrics)
        if source is experiment.validation_source:
            self.lock.check()
            self.best.offer(step, weights, metrics)
        return metrics

    def _report(self, step: int, history: list[dict[str, jax.Array]]) -> None:
        averages = jax.tree.map(lambda *values: float(np.mean(values)), *jax.device_get(history))
        if not np.isfinite(list(averages.values())).all():
            raise not_finite("The loss or its gradient", step)
        self.latest.check()
        lap = self.pace.lap()
        if self.reporter:
            rate = float(learning_rate_schedule(self.config)(step - 1))
            self.reporter.progress(step, {**averages, "learning_rate": rate}, lap, self.pace.total)

    def _validate_if_due(self, step: int) -> None:
        experiment, every = self.experiment, self.config.eval_every
        is_due = bool(step and every and step % every == 0)
        if step == self.steps.stop:  # the final evaluation serves, if it has the same images
            is_due = experiment.validation_source is not experiment.eval_source
        if is_due:
            with self.pace.paused():
                self._measure(step, experiment.validation_source, shifts=False)
