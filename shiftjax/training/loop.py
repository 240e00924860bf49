"""The driver: start or resume, step, report, save, evaluate."""

import contextlib
import functools
import json
import os
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from shiftjax.errors import UsageError
from shiftjax.training.checkpoints import Checkpoints
from shiftjax.training.experiment import Experiment
from shiftjax.training.optimizer import learning_rate_schedule
from shiftjax.training.reporting import Reporter
from shiftjax.training.steps import TrainState, train_step
from shiftjax.training.tasks import create_experiment


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains to the config's last step, resuming from `workdir` if it has a checkpoint.

    Returns:
        The final evaluation, which is also written to `results.json` in `workdir`.
    """
    experiment = create_experiment(config)
    config, folder = experiment.config, epath.Path(workdir).expanduser()
    with contextlib.ExitStack() as stack:
        checkpoints = Checkpoints(folder, config, experiment.description)
        stack.callback(checkpoints.close)
        state = _restore_or_initialise(experiment, checkpoints)
        steps = range(checkpoints.first_step, config.total_steps)
        reporter = Reporter(str(folder / "logs"), config.model.name, steps, config.batch_size)
        stack.callback(reporter.close)

        state = _run_steps(experiment, state, steps, checkpoints, reporter)
        reporter.end_bar()
        figures = experiment.accuracy(state.variables) | experiment.consistency(state.variables)
        reporter.scalars(config.total_steps, "evaluation", figures)

    outcome = {**figures, **experiment.circumstances()}
    (folder / "results.json").write_text(json.dumps(outcome, indent=2) + "\n")
    return outcome


def _keys(seed: int) -> tuple[jax.Array, jax.Array]:
    """The keys for the initial weights and for dropout."""
    weights, dropout = jax.random.split(jax.random.key(seed))
    return weights, dropout


def _restore_or_initialise(experiment: Experiment, checkpoints: Checkpoints) -> TrainState:
    start = functools.partial(TrainState.start, optimizer=experiment.optimizer)
    jit = functools.partial(jax.jit, out_shardings=experiment.shardings.state)
    draw = jit(lambda key: start(experiment.description.initialise(key)))
    key, _ = _keys(experiment.config.seed)
    if restored := checkpoints.restore(draw.eval_shape(key)):
        return restored
    return draw(key) if experiment.pretrained is None else jit(start)(experiment.pretrained.read())


def _run_steps(
    experiment: Experiment,
    state: TrainState,
    steps: range,
    checkpoints: Checkpoints,
    reporter: Reporter,
) -> TrainState:
    config, shardings = experiment.config, experiment.shardings
    take_step = jax.jit(
        functools.partial(
            train_step,
            model=experiment.model,
            objective=experiment.objective,
            optimizer=experiment.optimizer,
        ),
        in_shardings=(shardings.state, shardings.batch, shardings.state, shardings.state),
        out_shardings=shardings.state,
        donate_argnums=0,
    )
    schedule = learning_rate_schedule(config)
    _, key = _keys(config.seed)

    unreported = []
    for step, batch in enumerate(experiment.training_batches(steps), steps.start + 1):
        state, step_metrics = take_step(state, batch, key, step)
        unreported.append(step_metrics)

        is_last = step == steps.stop
        saves = is_last or step % config.checkpoint_every == 0
        # Only here does the host wait for the devices. It looks at the loss before every save.
        if saves or step % config.log_every == 0 or step == steps.start + 1:
            averages = _finite_averages(unreported, step)
            reporter.progress(step, {**averages, "learning_rate": float(schedule(step - 1))})
            unreported = []
        if saves:
            checkpoints.save(step, state)
        if config.eval_every and step % config.eval_every == 0 and not is_last:
            reporter.scalars(step, "evaluation", experiment.accuracy(state.variables))
    return state


def _finite_averages(history: list[dict[str, jax.Array]], step: int) -> dict[str, float]:
    averages = jax.tree.map(lambda *values: float(np.mean(values)), *jax.device_get(history))
    if not np.isfinite(list(averages.values())).all():
        raise UsageError(
            f"The loss or its gradient stopped being finite by step {step}. Earlier checkpoints "
            "are untouched. Try a lower optimizer.learning_rate in a new workdir."
        )
    return dict(averages)
