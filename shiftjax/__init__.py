"""Shift-equivariant vision transformers in JAX and Flax linen."""

import importlib
from typing import Any

from shiftjax import layers, ops, testing
from shiftjax.evaluation.audit.of_function import evaluate
from shiftjax.inference.crops import choose_crop
from shiftjax.inference.rollout import rollout
from shiftjax.models import create_model, list_models
from shiftjax.models.frames import framed
from shiftjax.weights import load, metadata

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


def __getattr__(name: str) -> Any:
    if name == "nnx":  # only its users wait for Flax's NNX to be imported
        return importlib.import_module("shiftjax.nnx")
    if name == "predict":  # and for xarray
        return importlib.import_module("shiftjax.inference.fields.forecasts").predict
    raise AttributeError(f"module 'shiftjax' has no attribute {name!r}")
