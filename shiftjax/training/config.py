"""The keys of a training config, their defaults and their checks."""

import os
from collections.abc import Callable, Collection, Mapping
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
    "optimizer.own_stages": (True, kinds.FLAG),
    "optimizer.ema_decay": (None, kinds.optional(kinds.FRACTION)),
}
_KEYS = _SHARED_KEYS | {key: x for task in TASKS.values() for key, x in task.keys.items()}

# Runs that were stored without these keys did as these values do.
_BEFORE_THE_KEY = {
    "optimizer.own_stages": False,
    "data.pixels": "photo",
    "data.mask_orientation": "upright",
    "data.nodata_is_label": True,
    "data.literal": True,
}

# What `finetune` set before it fitted the head.
_EARLIER_FINETUNE = {
    "fit_head": False,
    "optimizer.learning_rate": 1e-4,
    "optimizer.layer_decay": 1.0,
    "model.adaptive": True,
}

# Keys that do nothing unless another key passes a test, and how to set that one.
_NEEDS: dict[str, tuple[str, Callable[[Any], bool], str]] = {
    "optimizer.power": ("optimizer.schedule", lambda x: x == "polynomial", "to 'polynomial'"),
    "steadiness.every": ("steadiness.weight", bool, "above 0"),
    "augment.negated": ("augment.flip", bool, "to True"),
    "auxiliary_weight": ("model.auxiliary_width", lambda x: x is not None, "to a width"),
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


class _Config(ConfigDict):
    """Knows which of its keys nobody has set, which their values cannot tell."""

    _unset: frozenset[str] = frozenset()

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._mark(self._unset - {key})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # which sets every key of the copy
        self._mark(state.get("_unset", frozenset()))

    def _mark(self, unset: frozenset[str]) -> None:
        object.__setattr__(self, "_unset", unset)  # ConfigDict's own would make a key of it

    @classmethod
    def of(cls, values: Mapping[str, Any], unset: Collection[str]) -> "_Config":
        """Nests values by their dotted keys."""
        # `complete` checks types, and unlike ConfigDict it lets a number become a tuple.
        config = cls(type_safe=False)
        for key, value in values.items():
            config.put(key, value, is_given=key not in unset)
        return config

    def put(self, key: str, value: Any, *, is_given: bool) -> None:
        name, dot, rest = key.partition(".")
        if dot:
            if name not in self:
                self[name] = _Config(type_safe=False)
            self[name].put(rest, value, is_given=is_given)
        else:
            self[name] = value
            if not is_given:
                self._mark(self._unset | {name})


def _unset(config: Any) -> dict[str, Any]:
    """The values that nobody has set, by their dotted keys."""
    if not isinstance(config, _Config):
        return {}
    inner = {f"{name}.{key}": x for name in config for key, x in _unset(config[name]).items()}
    return inner | {name: x for name, x in config.items() if name in config._unset}


def default_config() -> ConfigDict:
    """Returns a config with every key at its default, for a config file to change.

    Example:
        >>> config = default_config()
        >>> config.model.name = "a_swin_t"
        >>> config.model.criterion = "l2"
    """
    return _Config.of({key: default for key, (default, _) in _KEYS.items()}, _KEYS)


def set_defaults(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Sets dotted keys without counting them as given, so that a stored run may keep its own."""
    assert isinstance(config, _Config)
    for key, value in values.items():
        config.put(key, value, is_given=False)


def given(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that somebody has set, be it to the default, by their dotted keys."""
    unset = _unset(config)
    values = {key: _plain(x) for key, x in flatten(config).items() if key not in unset}
    if values.keys() >= _KEYS.keys():  # a copy of a whole config, such as `to_dict` makes
        return {key: x for key, x in values.items() if key not in _KEYS or x != _KEYS[key][0]}
    return values


def idle_keys(values: Mapping[str, Any]) -> list[str]:
    """Returns the keys that have no effect beside these values."""
    return [key for key, (x, test, _) in _NEEDS.items() if x in values and not test(values[x])]


def complete(
    config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Returns a checked and locked copy of `config`, with defaults for the keys that it lacks."""
    overrides = overrides or {}
    defaults = {key: x for key, x in _unset(config).items() if key not in overrides}
    chosen = given({**given(config), **overrides})
    values = flatten(default_config()) | defaults | chosen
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
    completed = _Config.of(values, values.keys() - chosen.keys()).lock()
    if not is_source(name):
        create_model(**completed.model)
    # None asks for nothing, where it is the default.
    asked = [key for key in _KEYS if key in chosen and (chosen[key], _KEYS[key][0]) != (None, None)]
    _check_task(values, asked)
    _check_together(completed, asked)
    return completed


def as_resumed(config: ConfigDict, stored: Mapping[str, Any]) -> None:
    """Fills in what a stored run settled for itself, so that it goes on as it began."""
    if not stored:
        return
    stored, chosen = with_earlier_values(stored, config.task), given(config)
    settled = {key: stored[key] for key in _earlier(config.task)}
    if settled.get("data.pixels") == "raw":
        settled |= {key: _plain(stored[key]) for key in ("data.mean", "data.std")}
    is_finetune = config.fit_head and "fit_head" not in chosen  # its default in no other recipe
    if is_finetune and not stored["fit_head"]:
        settled |= {key: x for key, x in _EARLIER_FINETUNE.items() if stored.get(key) == x}
    set_defaults(config, {key: x for key, x in settled.items() if chosen.get(key) is None})


def with_earlier_values(stored: Mapping[str, Any], task: str) -> dict[str, Any]:
    """Adds the keys that a stored config is too old to have."""
    return {**flatten(default_config()), **_earlier(task), **stored}


def _earlier(task: str) -> dict[str, Any]:
    return {key: x for key, x in _BEFORE_THE_KEY.items() if key in _keys_of(task)}


def _keys_of(task: str) -> Collection[str]:
    return _SHARED_KEYS.keys() | TASKS[task].keys.keys()


def _check_together(config: ConfigDict, asked: Collection[str]) -> None:
    """Raises if two keys contradict each other, or one leaves another without effect."""
    for key in idle_keys(flatten(config)):
        if key in asked:
            other, _, value = _NEEDS[key]
            raise UsageError(
                f"config.{key} would have no effect. Leave it out, or set config.{other} {value}."
            )
    if config.fit_head and not is_source(config.model.name):
        raise UsageError("config.fit_head needs trained features. Give a saved model.name.")
    if config.total_epochs and config.total_steps and "total_steps" in asked:
        raise UsageError(
            "config.total_steps and config.total_epochs are both set. Set one to None."
        )
    if not (config.total_epochs or config.total_steps):
        raise UsageError("Set config.total_steps or config.total_epochs.")
    span = config.profile_steps
    if span and not config.total_epochs and span[0] > config.total_steps:
        raise UsageError("config.profile_steps starts after the last step. Lower it.")
    if config.optimizer.final_learning_rate > config.optimizer.learning_rate:
        raise UsageError(
            "config.optimizer.final_learning_rate is above the learning_rate. Lower it, or raise "
            "that."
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


def _check_task(values: Mapping[str, Any], asked: Collection[str]) -> None:
    """Raises if the model, or a key that has been set, belongs to another task."""
    name, task = values["model.name"], values["task"]
    if not is_source(name):
        own = task_of(name)
        if task is not None and TASKS[task].suffix != own.suffix:
            other = name.removesuffix(own.suffix) + TASKS[task].suffix
            raise UsageError(f"{name} is not for {task}. Did you mean {other!r}?")
        task = task or own.name
    for key in asked if task else ():
        if key not in _keys_of(task):
            owner = next(x.name for x in TASKS.values() if key in x.keys)
            raise UsageError(
                f"config.{key} is for {owner}, and this run is for {task}. Leave it out."
            )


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
