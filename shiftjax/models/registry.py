"""Models by name."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.layers import GridPolicy
from shiftjax.models import swin

ADAPTIVE_PREFIX = "a_"
POLICY_OPTIONS = tuple(field.name for field in dataclasses.fields(GridPolicy))

_BASELINES: dict[str, functools.partial[Any]] = {
    "swin_micro": swin.swin_micro,
    "swin_t": swin.swin_t,
    "swin_s": swin.swin_s,
    "swin_b": swin.swin_b,
}
_DTYPES = ("float32", "bfloat16", "float16", "float64")


def list_models() -> list[str]:
    """Returns the names that `create_model` knows."""
    return [prefix + name for name in _BASELINES for prefix in ("", ADAPTIVE_PREFIX)]


def create_model(name: str, **options: Any) -> nn.Module:
    """Builds a model by name. The prefix `a_` makes a published baseline adaptive.

    Args:
        name: One of `list_models()`.
        **options: `num_classes` (None for pooled features), `dtype`, any field of
            `layers.GridPolicy`, such as `boundary` or `anchor`, and the family's sizes, such as
            `window` or `drop_path`.

    Example:
        >>> import jax
        >>> model = create_model("a_swin_micro", num_classes=10)
        >>> images = jnp.zeros((2, 32, 32, 3))
        >>> jax.eval_shape(model.init_with_output, jax.random.key(0), images)[0].shape
        (2, 10)
    """
    valid = option_names(name)
    for option in options:
        if option not in valid:
            raise unknown("model option", option, valid)
    if options.get("num_classes") is not None:
        check_integer("num_classes", options["num_classes"])
    if (dtype := options.pop("dtype", None)) is not None:
        options["dtype"] = _floating_dtype(dtype)

    choices = {option: options.pop(option) for option in POLICY_OPTIONS if option in options}
    adaptive = name.startswith(ADAPTIVE_PREFIX)
    policy = GridPolicy(**choices) if adaptive else GridPolicy.fixed(**choices)
    # Lists become tuples, so that the module is hashable.
    sizes = {key: tuple(x) if isinstance(x, list) else x for key, x in options.items()}
    model: nn.Module = _variant(name)(policy=policy, **sizes)
    return model


def option_names(name: str) -> list[str]:
    """Returns the options that `create_model` takes for this model."""
    fields = (field.name for field in dataclasses.fields(_variant(name).func))  # type: ignore[arg-type]
    return [*(f for f in fields if f not in ("policy", "parent", "name")), *POLICY_OPTIONS]


def options_of(name: str, model: Any) -> dict[str, Any]:
    """Returns every option of a model, so that it can be rebuilt after the defaults change."""
    options = {
        option: getattr(model.policy if option in POLICY_OPTIONS else model, option)
        for option in option_names(name)
    }
    return {**options, "dtype": jnp.dtype(model.dtype).name}


def _variant(name: str) -> functools.partial[Any]:
    if name not in list_models():
        raise unknown("model", name, list_models())
    return _BASELINES[name.removeprefix(ADAPTIVE_PREFIX)]


def _floating_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        name = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    except TypeError:
        raise UsageError(f"dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}.") from None
    if name not in _DTYPES:
        raise unknown("dtype", name, _DTYPES)
    return jnp.dtype(name)
