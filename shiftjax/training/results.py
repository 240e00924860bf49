"""The evaluation at the end of a run."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from shiftjax.evaluation import metrics
from shiftjax.training.experiment import Experiment
from shiftjax.training.mesh import Shardings


def classifier(model: nn.Module, variables: Any, shardings: Shardings) -> metrics.Classifier:
    """Returns the model as a function of images, spread over the mesh."""

    def classify(images: np.ndarray) -> jax.Array:
        return _logits(model, variables, jax.device_put(images, shardings.batch))

    return classify


def measure(experiment: Experiment, variables: Any) -> dict[str, float]:
    """Returns the accuracy and the consistencies on the evaluation split, in percent."""
    config, model = experiment.config, experiment.model
    consistency = functools.partial(
        metrics.consistency,
        batches=experiment.evaluation_batches(),
        max_shift=config.evaluation.max_shift,
        seed=config.seed,
    )
    classify = classifier(model, variables, experiment.shardings)
    c_cons = c_cons_without_anchor = consistency(classify, boundary="circular")
    if model.policy.anchored:
        bare = model.clone(policy=dataclasses.replace(model.policy, anchor=False))
        classify_bare = classifier(bare, variables, experiment.shardings)
        c_cons_without_anchor = consistency(classify_bare, boundary="circular")
    return {
        "top1": metrics.top1(classify, experiment.evaluation_batches()),
        "c_cons": c_cons,
        "c_cons_without_anchor": c_cons_without_anchor,
        "s_cons": consistency(classify, boundary="open"),
    }


def circumstances(experiment: Experiment) -> dict[str, Any]:
    """Returns what a reader needs to know beside the figures."""
    config = experiment.config
    return {
        "examples": len(experiment.eval_source.records),
        "model": config.model.name,
        "data": config.data.name,
        "split": config.data.eval_split,
        "max_shift": config.evaluation.max_shift,
        "seed": config.seed,
        "step": config.total_steps,
        "weights": "last",
    }


@functools.partial(jax.jit, static_argnames="model")
def _logits(model: nn.Module, variables: Any, images: jax.Array) -> Any:
    return model.apply(variables, images)
