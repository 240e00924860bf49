"""A job of `experiments.apebench.run` in APEBench's environment: its network, with its recipe.

python -m experiments.apebench.theirs FILE DATA SETTINGS_AS_JSON
"""

import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import equinox as eqx
import exponax
import jax
import jax.numpy as jnp
import numpy as np

from experiments.apebench import convolving, measure
from experiments.apebench.simulate import open_scenario

_FULL_STEPS = 10_000


def measured(data: Path, scenario: str, network: str, seconds: float | None) -> dict[str, Any]:
    """Trains as APEBench's seed 0 does, for so many CPU seconds or else for all its steps."""
    problem = open_scenario(scenario)
    train, test = (np.load(data / f"{x}.npy", mmap_mode="r") for x in ("train", "test"))
    train, test = (_as_made(x, problem) for x in (train, measure.for_rivals(test)))
    first, second = jax.random.split(jax.random.PRNGKey(0))
    stepper = problem.get_neural_stepper(task_config="predict", network_config=network, key=first)

    pace = _pace(_trainer(scenario, train, _FULL_STEPS), stepper)
    steps = max(round(seconds / pace), 1) if seconds else _FULL_STEPS
    stepper, *_ = _trainer(scenario, train, steps)(stepper, second, spawn_tqdm=False)

    forecasts = jax.lax.map(exponax.rollout(stepper, test.shape[1] - 1), test[:, 0])
    (curve,) = problem.perform_tests_on_rollout(forecasts, test[:, 1:])["mean_nRMSE"]
    return {
        "parameters": problem.get_parameter_count(network),
        "steps": steps,
        "pace": pace,
        "score_by_apebench": measure.score(curve),
        **measure.judged(*(np.moveaxis(np.asarray(x), 2, -1) for x in (forecasts, test))),
    }


def _as_made(split: np.ndarray, problem: Any) -> jax.Array:
    """Returns a split as APEBench made it, with the channels first and no forcing among them."""
    states = np.moveaxis(split[..., : problem.num_channels], -1, 2)
    return jnp.asarray(states[:, :, :, 0] if problem.num_spatial_dims == 1 else states)


def _trainer(scenario: str, train: jax.Array, steps: int) -> Any:
    recipe = f"adam;{steps};warmup_cosine;0.0;1e-3;{steps // 5}"
    problem = open_scenario(scenario, optim_config=recipe)
    # The trainer would simulate the same trajectories again.
    with mock.patch.object(type(problem), "get_train_data", return_value=train):
        return problem.get_trainer(train_config="one")


def _pace(trainer: Any, stepper: Any) -> float:
    batch = trainer.trajectory_sub_stacker(jnp.arange(trainer.batch_size))
    moments = trainer.optimizer.init(eqx.filter(stepper, eqx.is_array))
    step = eqx.filter_jit(trainer.step_fn)
    return measure.pace(lambda: jax.block_until_ready(step(stepper, moments, batch)))


if __name__ == "__main__":
    path, data, given = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
    with convolving.as_products():
        path.write_text(json.dumps({"settings": given, "found": measured(data, **given)}))
