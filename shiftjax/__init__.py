"""Shift-equivariant vision transformers in JAX and Flax linen."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shiftjax import layers, ops, testing
    from shiftjax.frames.frame import framed
    from shiftjax.inference.crops import choose_crop
    from shiftjax.inference.rollout import rollout
    from shiftjax.models import create_model, list_models
    from shiftjax.tasks.evaluate import evaluate
    from shiftjax.tasks.regression.predict.forecasts import predict as predict
    from shiftjax.weights.loading import load, metadata

__version__ = "0.1.0"  # pyproject.toml reads it

# `predict` is public too. Listed here, it would make `import *` load xarray.
__all__ = [
    "choose_crop",
    "create_model",
    "evaluate",
    "framed",
    "layers",
    "list_models",
    "load",
    "metadata",
    "ops",
    "rollout",
    "testing",
]

# A name's module is imported on first use, so that `shiftjax.layers` brings nothing else along.
_HOMES = {
    "choose_crop": "inference.crops",
    "create_model": "models",
    "evaluate": "tasks.evaluate",
    "framed": "frames.frame",
    "list_models": "models",
    "load": "weights.loading",
    "metadata": "weights.loading",
    "predict": "tasks.regression.predict.forecasts",
    "rollout": "inference.rollout",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"shiftjax.{_HOMES[name]}"), name)
    if not name.startswith("_") and importlib.util.find_spec(f"shiftjax.{name}"):
        return importlib.import_module(f"shiftjax.{name}")
    raise AttributeError(f"module 'shiftjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_HOMES})
