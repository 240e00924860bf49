"""A job of `experiments.apebench.run`: it trains a network with our recipe, or times them all.

python -m experiments.apebench.ours FILE DATA SETTINGS_AS_JSON
"""

import functools
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pdequinox

import shiftjax
from experiments.apebench import convolving, measure
from experiments.fields.rivals import Rival
from experiments.fields.train import stepper
from shiftjax.tasks.regression.training import FieldExperiment
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train

# For each of APEBench's names, its class and what the numbers after the name mean.
_FAMILIES = {
    "Res": (pdequinox.arch.ClassicResNet, ("hidden_channels", "num_blocks")),
    "UNet": (pdequinox.arch.ClassicUNet, ("hidden_channels", "num_levels")),
    "FNO": (pdequinox.arch.ClassicFNO, ("num_modes", "hidden_channels", "num_blocks")),
}
# The trainer's own evaluation is not used, so it gets a few states. Nothing here affects training.
_READING = {"data.eval_split": "valid[:5]", "data.workers": 0}


def measured(data: Path, workdir: Path, network: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Trains a network, and rolls it out from the start of each test trajectory."""
    config, test = _config(data, changes), np.load(data / "test.npy", mmap_mode="r")
    if network == "persistence":
        return _judged(lambda x: x[..., :1] if config.data.constants else x, test, config)
    step: Callable[[Any], Any]
    if network == "shiftjax":
        train(config, workdir)
        model, variables = shiftjax.load(workdir)
        params, step = variables["params"], functools.partial(model.apply, variables)
    else:
        rival = _rival(network, experiment := _experiment(config))
        for batch in experiment.training_batches(range(config.total_steps)):
            rival.take_step(batch)
        params, step, test = rival.state[0], rival.function, measure.for_rivals(test)
    sizes = {"parameters": optax.tree.size(params), "steps": config.total_steps}
    return sizes | _judged(step, test, config)


def _judged(step: Callable[[Any], Any], test: np.ndarray, config: Any) -> dict[str, Any]:
    truth = test[..., :1] if config.data.constants else test

    @jax.jit
    def forecast(start: jax.Array) -> jax.Array:
        start, constants = jnp.split(start[None], [truth.shape[-1]], axis=-1)
        given = constants if constants.size else None
        return shiftjax.rollout(step, start, truth.shape[1] - 1, constants=given)[0]

    return measure.judged((np.asarray(forecast(x[0])) for x in test), truth)


def paces(data: Path, rivals: Sequence[str], changes: Mapping[str, Any]) -> dict[str, float]:
    """The CPU seconds of a step, for our model and for each rival."""
    experiment = _experiment(_config(data, changes))
    (batch,) = experiment.training_batches(range(1))
    steps = {
        "shiftjax": stepper(experiment),
        **{x: _rival(x, experiment).take_step for x in rivals},
    }
    return {name: measure.pace(functools.partial(step, batch)) for name, step in steps.items()}


def _config(data: Path, changes: Mapping[str, Any]) -> Any:
    return load_config("fields", {"data.name": str(data), **_READING, **changes})


def _experiment(config: Any) -> FieldExperiment:
    experiment = create_experiment(config)
    assert isinstance(experiment, FieldExperiment)
    return experiment


def _rival(network: str, experiment: FieldExperiment) -> Rival:
    name, *numbers, activation = network.split(";")
    family, keys = _FAMILIES[name]
    sizes = dict(zip(keys, map(int, numbers), strict=True))
    build = functools.partial(family, activation=getattr(jax.nn, activation), **sizes)
    return Rival(network, experiment, {network: build})


if __name__ == "__main__":
    path, data, given = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
    job = paces if "rivals" in given else functools.partial(measured, workdir=path.with_suffix(""))
    with convolving.as_products():
        found = job(data, **given)
    path.write_text(json.dumps({"settings": given, "found": found}))
