"""The keys of a training config, their defaults and their checks."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from shiftjax import limits
from shiftjax.errors import UsageError, unknown
from shiftjax.models import create_model, list_models
from shiftjax.models.registry import option_names
from shiftjax.tasks import TASKS, task_of
from shiftjax.tasks import config_types as kinds
from shiftjax.tasks.regression import InMemory

# Every key with its default and its kind. `model` also takes any option of `create_model`, or of
# `load` if its name is a source.
_SHARED_KEYS: dict[str, tuple[Any, kinds.Kind]] = {
    "task": (None, kinds.optional(kinds.one_of(*TASKS))),
    "seed": (0, kinds.NATURAL),
    # None only makes way for total_epochs, so the message does not offer it.
    "total_steps": (1000, kinds.optional(kinds.COUNT)._replace(expected=kinds.COUNT.expected)),
    "total_epochs": (None, kinds.optional(kinds.POSITIVE)),
    "batch_size": (64, kinds.count_up_to(limits.BATCH)),
    "microbatches": (1, kinds.COUNT),
    "fsdp": (1, kinds.COUNT),
    "log_every": (20, kinds.COUNT),
    "eval_every": (0, kinds.NATURAL),
    "checkpoint_every": (500, kinds.COUNT),
    "keep_checkpoints": (3, kinds.COUNT),
    "profile_steps": (None, kinds.optional(kinds.STEPS)),
    "compilation_cache": (None, kinds.optional(kinds.TEXT)),
    "model.name": ("a_swin_micro", kinds.TEXT),
    "data.name": ("fashion_mnist_small", kinds.TEXT),
    "data.data_dir": (None, kinds.optional(kinds.TEXT)),
    "data.train_split": ("train", kinds.TEXT),
    "data.eval_split": ("test", kinds.TEXT),
    "data.validation_split": (None, kinds.optional(kinds.TEXT)),
    "data.workers": (None, kinds.optional(kinds.count_up_to(limits.WORKERS, least=0))),
    "augment.flip": (True, kinds.FLAG),
    "optimizer.name": ("adamw", kinds.one_of("adamw", "muon")),
    "optimizer.learning_rate": (1e-3, kinds.POSITIVE),
    "optimizer.final_learning_rate": (0.0, kinds.AMOUNT),
    "optimizer.warmup_fraction": (0.1, kinds.FRACTION),
    "optimizer.schedule": ("cosine", kinds.one_of("cosine", "polynomial")),
    "optimizer.power": (1.0, kinds.POSITIVE),
    "optimizer.weight_decay": (0.05, kinds.AMOUNT),
    "optimizer.clip_norm": (1.0, kinds.optional(kinds.POSITIVE)),
    "optimizer.layer_decay": (1.0, kinds.SHARE),
    "optimizer.freeze": (
        None,
        kinds.optional(kinds.either(kinds.one_of("backbone"), kinds.NATURAL)),
    ),
    "optimizer.ema_decay": (None, kinds.optional(kinds.FRACTION)),
}
_KEYS = _SHARED_KEYS | {key: x for task in TASKS.values() for key, x in task.keys.items()}

# These keys ask the data by default. Runs that were stored without them did as these values do.
_BEFORE_THE_KEY = {
    "data.pixels": "photo",
    "data.mask_orientation": "upright",
    "data.nodata_is_label": True,
    "data.literal": True,
}

# The keys behind the settings that errors in the data name.
SPELLINGS = {
    **{
        x: f"data.{x}" for x in ("data_dir", "eval_split", "class_names", "ignore_label", "colours")
    },
    **{
        x: f"data.{x}"
        for x in ("axes", "variables", "constants", "targets", "boundary", "fill_value")
    },
    **{x: f"data.{x}" for x in ("images", "masks", "first_label", "mask_orientation")},
    **{x: f"data.{x}" for x in ("name", "label_column", "pixels", "latitude_weights", "accept")},
    **{x: f"data.{x}" for x in ("split_column", "encoding", "literal", "index_is_label", "bits")},
    "history": "model.history",
    "unroll": "config.unroll",
    "splits": "config.data.train_split and config.data.eval_split",
    "skip_unreadable": "--config.data.skip_unreadable=True",
    "num_classes": "model.num_classes",
}


def default_config() -> ConfigDict:
    """Returns a config with every key at its default, for a config file to change.

    Example:
        >>> config = default_config()
        >>> config.model.name = "a_swin_t"
        >>> config.model.criterion = "l2"
    """
    return _nest({key: default for key, (default, _) in _KEYS.items()})


def complete(config: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Returns a checked and locked copy of `config`, with defaults for the keys that it lacks."""
    values = {key: _plain(x) for key, x in (flatten(default_config()) | flatten(config)).items()}
    name = values["model.name"]
    if is_source(name):  # its options are checked when it is opened, which may need the network
        valid = [*_KEYS, *(key for key in values if key.startswith("model."))]
    else:
        valid = [*_KEYS, *(f"model.{option}" for option in option_names(name))]
    for key, value in values.items():
        if key == "model.adaptive" and key not in valid:
            raise UsageError("model.adaptive is for pretrained sources. Put a_ before model.name.")
        if key not in valid:
            # Someone who writes `learning_rate` means `optimizer.learning_rate`.
            misplaced = [other for other in valid if other.endswith("." + key.split(".")[-1])]
            raise unknown("config key", key, misplaced or valid)
        if key in _KEYS and not (kind := _KEYS[key][1]).accepts(value):
            raise UsageError(f"config.{key} must be {kind.expected}, got {value!r}.")
    if callable(values.get("model.criterion")):
        raise UsageError("config.model.criterion must be a name: a function cannot be saved.")
    completed = _nest(values).lock()
    if not is_source(name):
        create_model(**completed.model)
    _check_task(values)
    _check_together(completed)
    return completed


def as_resumed(config: ConfigDict, stored: Mapping[str, Any]) -> None:
    """Fills in what a stored run settled from its data, so that it reads that as it did before."""
    if not stored:
        return
    settled = {key: stored.get(key, x) for key, x in _BEFORE_THE_KEY.items()}
    if settled["data.pixels"] == "raw":
        settled |= {key: _plain(stored[key]) for key in ("data.mean", "data.std")}
    own = TASKS[config.task].keys
    for key, value in settled.items():
        if key in own and config.data[name := key.removeprefix("data.")] is None:
            config.data[name] = value


def with_earlier_values(stored: Mapping[str, Any], task: str) -> dict[str, Any]:
    """Adds the keys that a stored config is too old to have."""
    earlier = {key: x for key, x in _BEFORE_THE_KEY.items() if key in TASKS[task].keys}
    return {**flatten(default_config()), **earlier, **stored}


def _check_together(config: ConfigDict) -> None:
    """Raises if two keys contradict each other."""
    if config.total_epochs and config.total_steps not in (None, _KEYS["total_steps"][0]):
        raise UsageError(
            "config.total_steps and config.total_epochs are both set. Set one to None."
        )
    if not (config.total_epochs or config.total_steps):
        raise UsageError("Set config.total_steps or config.total_epochs.")
    if config.optimizer.final_learning_rate > config.optimizer.learning_rate:
        raise UsageError(
            "config.optimizer.final_learning_rate is above the learning_rate. Lower it."
        )
    photo_mean = kinds.optional(kinds.per_channel(kinds.FRACTION))
    if config.data.pixels != "raw" and not photo_mean.accepts(config.data.mean):
        raise UsageError(
            "config.data.mean must be a number from 0 to below 1, or one for each channel, got "
            f"{config.data.mean!r}. For a mean in the files' own units, set data.pixels=raw."
        )
    if config.data.pixels == "raw" and config.augment.rand_augment is not None:
        raise UsageError("RandAugment is for photos. Set config.augment.rand_augment=None.")
    if config.steadiness.weight and not config.augment.max_shift:
        raise UsageError("config.steadiness.weight needs shifts. Set config.augment.max_shift.")
    if config.data.validation_split and not config.eval_every:
        raise UsageError("config.data.validation_split needs an interval. Set config.eval_every.")


def _check_task(values: Mapping[str, Any]) -> None:
    """Raises if the model, or a key that has been set, belongs to another task."""
    name, task = values["model.name"], values["task"]
    if not is_source(name):
        own = task_of(name)
        if task is not None and TASKS[task].suffix != own.suffix:
            other = name.removesuffix(own.suffix) + TASKS[task].suffix
            raise UsageError(f"{name} is not for {task}. Did you mean {other!r}?")
        task = task or own.name
    for owner in TASKS.values() if task else ():
        for key, (default, _) in owner.keys.items():
            if key not in TASKS[task].keys and values[key] != default:
                raise UsageError(f"config.{key} is for {owner.name}, and this run is for {task}.")


def kind_of(key: str) -> kinds.Kind | None:
    return _KEYS[key][1] if key in _KEYS else None


def is_source(name: Any) -> bool:
    """Tells whether a `model.name` is something for `load` to open."""
    if not isinstance(name, str) or name in list_models():
        return False
    return "/" in name or os.path.isdir(name)  # noqa: PTH112, since Path raises on a long name


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of a config by their dotted keys."""
    nested = config.to_dict() if isinstance(config, ConfigDict) else dict(config)
    return dict(traverse_util.flatten_dict(nested, sep="."))


def _plain(value: Any) -> Any:
    """Turns paths and NumPy's values into Python's own, which a checkpoint can store."""
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    return os.fspath(value) if isinstance(value, os.PathLike) else InMemory.of(value)


def _nest(values: Mapping[str, Any]) -> ConfigDict:
    # `complete` checks types, and unlike ConfigDict it lets a number become a tuple.
    return ConfigDict(traverse_util.unflatten_dict(dict(values), sep="."), type_safe=False)
