"""A training config: which of its keys are given, and their checks."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from shiftjax.errors import UsageError, unknown
from shiftjax.models.registry import create_model, is_source, option_names
from shiftjax.settings import Needs, kinds
from shiftjax.settings.in_memory import InMemory
from shiftjax.tasks import TASKS, settings_of
from shiftjax.weights.heads import head_of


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

    Returns:
        A `ConfigDict`, whose `model` takes any model option too. A key that is assigned counts as
        given, even at its default, and is refused if the run has no use for it.

    Example:
        >>> config = default_config()
        >>> config.model.name = "a_swin_t"
        >>> config.model.criterion = "l2"
    """
    return _Config.of(defaults(), defaults())


def defaults() -> dict[str, Any]:
    return {key: x.default for key, x in settings_of("train").items()}


def set_defaults(config: ConfigDict, values: Mapping[str, Any]) -> None:
    """Sets dotted keys without counting them as given, so that a stored run may keep its own."""
    assert isinstance(config, _Config)
    for key, value in values.items():
        config.put(key, value, is_given=False)


def given(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that somebody has set, be it to the default, by their dotted keys."""
    unset, usual = _unset(config), defaults()
    values = {key: _plain(x) for key, x in flatten(config).items() if key not in unset}
    if values.keys() >= usual.keys():  # a copy of a whole config, such as `to_dict` makes
        return {key: x for key, x in values.items() if key not in usual or x != usual[key]}
    return values


def idle_keys(values: Mapping[str, Any]) -> dict[str, Needs]:
    """Returns the keys that have no effect beside these values, with what each needs."""
    needs = {key: x.needs for key, x in settings_of("train").items() if x.needs}
    return {key: x for key, x in needs.items() if x.key in values and not x.test(values[x.key])}


def complete(
    config: ConfigDict | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Returns a checked and locked copy of `config`, with defaults for the keys that it lacks."""
    overrides, keys = overrides or {}, settings_of("train")
    unset = {key: x for key, x in _unset(config).items() if key not in overrides}
    chosen = given({**given(config), **overrides})
    values = defaults() | unset | chosen
    name = values["model.name"]
    if is_source(name):  # its options are checked when it is opened, which may need the network
        valid = [*keys, *(key for key in values if key.startswith("model."))]
    else:
        valid = [*keys, *(f"model.{option}" for option in option_names(name))]
    for key, value in values.items():
        if key == "model.adaptive" and key not in valid:
            raise UsageError("model.adaptive is for pretrained sources. Put a_ before model.name.")
        if key not in valid:
            # Someone who writes `learning_rate` means `optimizer.learning_rate`.
            misplaced = [other for other in valid if other.endswith("." + key.split(".")[-1])]
            raise unknown("config key", key, misplaced or valid)
        if key in keys and not (kind := keys[key].key_kind).accepts(value):
            raise UsageError(f"config.{key} must be {kind.expected}, got {value!r}.")
    if callable(values.get("model.criterion")):
        raise UsageError("config.model.criterion must be a name: a function cannot be saved.")
    completed = _Config.of(values, values.keys() - chosen.keys()).lock()
    if not is_source(name):
        create_model(**completed.model)
    if task := _task_of(name, values["task"]):
        check_keys_suit(task, chosen)
    _check_together(completed, _asked(chosen))
    return completed


def check_keys_suit(task: str, chosen: Mapping[str, Any]) -> None:
    """Raises if a key that has been set belongs to another task."""
    keys = {name: settings_of("train", x) for name, x in TASKS.items()}
    for key in _asked(chosen):
        if key not in keys[task]:
            owner = next(name for name in keys if key in keys[name])
            raise UsageError(
                f"config.{key} is for {owner}, and this run is for {task}. Leave it out."
            )


def _asked(chosen: Mapping[str, Any]) -> list[str]:
    """None asks for nothing, where it is the default."""
    return [k for k, x in defaults().items() if k in chosen and (chosen[k], x) != (None, None)]


def _task_of(name: str, task: str | None) -> str | None:
    """Checks a task against the model's name. Only opening a source would tell its own."""
    if task is not None and task not in TASKS:
        raise UsageError(f"config.task must be {kinds.one_of(*TASKS).expected}, got {task!r}.")
    if is_source(name):
        return task
    head = head_of(name)
    if task and (suffix := TASKS[task].suffix) != head.suffix:
        other = name.removesuffix(head.suffix) + suffix
        raise UsageError(f"{name} is not for {task}. Did you mean {other!r}?")
    return task or head.task


def _check_together(config: ConfigDict, asked: Collection[str]) -> None:
    """Raises if two keys contradict each other, or one leaves another without effect."""
    for key, needs in idle_keys(flatten(config)).items():
        if key in asked:
            raise UsageError(
                f"config.{key} would have no effect. Leave it out, or set config.{needs.key} "
                f"{needs.remedy}."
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
