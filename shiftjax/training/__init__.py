"""The trainer and its configs. Only configs are exported, so that reading one stays quick."""

from shiftjax.training.config import default_config

__all__ = ["default_config"]
