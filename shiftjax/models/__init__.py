"""The model families and the registry that names them."""

from shiftjax.models.registry import create_model, list_models

__all__ = ["create_model", "list_models"]
