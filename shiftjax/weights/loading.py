"""Rebuilding a saved model, as it was or with other options."""

import os
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from shiftjax.errors import UsageError, unknown
from shiftjax.layers.policy import MODULES
from shiftjax.models import create_model
from shiftjax.models.registry import option_names
from shiftjax.weights.description import Description, Metadata

Source = str | os.PathLike[str]
Variables = dict[str, Any]


def load(
    source: Source, *, adaptive: bool | None = None, **options: Any
) -> tuple[nn.Module, Variables]:
    """Opens the newest checkpoint of a run. Without options, the model is as it was saved.

    Args:
        source: A run's folder.
        adaptive: Switches all four adaptive modules on or off. The boundary and the low-pass
            filter stay as they were in training, so a baseline's weights load as open and
            unfiltered.
        **options: As for `create_model`. A new `num_classes` gives a new, untrained head.

    Returns:
        The model and its variables, on the default device.
    """
    from shiftjax.weights import runs

    checkpoint, saved = _open(source)
    valid = ["adaptive", *option_names(saved.name)]
    for option in options:
        if option not in valid:
            raise unknown("option", option, valid)
    switches = {} if adaptive is None else {**dict.fromkeys(MODULES, adaptive), "anchor": None}
    model = create_model(saved.name, **{**saved.options, **switches, **options})

    images = jnp.zeros((1, *saved.metadata.preprocessing.shape))
    stored = _abstract_variables(create_model(saved.name, **saved.options), images)
    wanted = _abstract_variables(model, images)
    if _without_head(stored) != _without_head(wanted):
        raise UsageError(f"The weights in {checkpoint} do not fit a model with {options}.")

    variables = runs.read_arrays(checkpoint, "variables", stored)
    if wanted != stored:
        variables = _without_head(variables)
    if wanted != stored and "head" in wanted["params"]:
        new_head = jax.jit(lambda key: model.init(key, images)["params"]["head"])
        variables["params"]["head"] = new_head(jax.random.key(0))
    # Left committed to one device, they could not be used beside a sharded batch.
    return model, jax.device_put(jax.device_get(variables))


def metadata(source: Source) -> Metadata:
    """Returns a saved model's class names and preprocessing."""
    return _open(source)[1].metadata


def _open(source: Source) -> tuple[Any, Description]:
    from shiftjax.weights import runs

    checkpoint = runs.latest_checkpoint(source)
    if checkpoint is None:
        raise UsageError(
            f"Found no checkpoint in {runs.steps_folder(source)}. "
            "Give the folder that `shiftjax train` had as --workdir."
        )
    return checkpoint, Description.from_json(runs.read_json(checkpoint, "description"))


def _abstract_variables(model: nn.Module, images: jax.Array) -> Any:
    sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)


def _without_head(variables: Variables) -> Variables:
    params = {name: value for name, value in variables["params"].items() if name != "head"}
    return {**variables, "params": params}
