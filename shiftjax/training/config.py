"""The keys of a training config, their defaults and their checks."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from shiftjax.errors import UsageError, unknown
from shiftjax.models import create_model, list_models
from shiftjax.models.registry import option_names


class _Kind(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float) and not isinstance(x, bool) and math.isfinite(x)


def _is_integer(x: Any) -> bool:
    return _is_number(x) and isinstance(x, int)


def _optional(kind: _Kind) -> _Kind:
    return _Kind(f"{kind.expected}, or None", lambda x: x is None or kind.accepts(x))


def _per_channel(kind: _Kind) -> _Kind:
    def accepts(x: Any) -> bool:
        return all(map(kind.accepts, x if isinstance(x, tuple | list) else [x]))

    return _Kind(f"{kind.expected}, or one for each channel", accepts)


_COUNT = _Kind("a positive integer", lambda x: _is_integer(x) and x > 0)
_NATURAL = _Kind("an integer from 0 to below 2**31", lambda x: _is_integer(x) and 0 <= x < 2**31)
_POSITIVE = _Kind("a positive number", lambda x: _is_number(x) and x > 0)
_AMOUNT = _Kind("a number of at least 0", lambda x: _is_number(x) and x >= 0)
_FRACTION = _Kind("a number from 0 to below 1", lambda x: _is_number(x) and 0 <= x < 1)
_FLAG = _Kind("True or False", lambda x: isinstance(x, bool))
_TEXT = _Kind("text", lambda x: isinstance(x, str) and x != "")

# Every key with its default and its kind. `model` also takes any option of `create_model`, or of
# `load` if its name is a source.
_KEYS: dict[str, tuple[Any, _Kind]] = {
    "seed": (0, _NATURAL),
    "total_steps": (1000, _COUNT),
    "batch_size": (64, _COUNT),
    "log_every": (20, _COUNT),
    "eval_every": (0, _NATURAL),
    "checkpoint_every": (500, _COUNT),
    "model.name": ("a_swin_micro", _TEXT),
    "data.name": ("fashion_mnist_small", _TEXT),
    "data.data_dir": (None, _optional(_TEXT)),
    "data.train_split": ("train", _TEXT),
    "data.eval_split": ("test", _TEXT),
    "data.image_size": (None, _optional(_COUNT)),
    "data.enlarge": (None, _optional(_FLAG)),
    "data.crop_fraction": (None, _optional(_POSITIVE)),
    "data.mean": (None, _optional(_per_channel(_FRACTION))),
    "data.std": (None, _optional(_per_channel(_POSITIVE))),
    "augment.max_shift": (3, _NATURAL),
    "augment.flip": (True, _FLAG),
    "optimizer.learning_rate": (1e-3, _POSITIVE),
    "optimizer.warmup_fraction": (0.1, _FRACTION),
    "optimizer.weight_decay": (0.05, _AMOUNT),
    "optimizer.clip_norm": (1.0, _POSITIVE),
    "evaluation.max_shift": (3, _COUNT),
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
    return completed


def is_source(name: Any) -> bool:
    """Tells whether a `model.name` is something for `load` to open."""
    if not isinstance(name, str) or name in list_models():
        return False
    return "/" in name or (name != "" and Path(name).is_dir())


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
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _nest(values: Mapping[str, Any]) -> ConfigDict:
    # `complete` checks types, and unlike ConfigDict it lets a number become a tuple.
    return ConfigDict(traverse_util.unflatten_dict(dict(values), sep="."), type_safe=False)
