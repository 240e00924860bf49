"""Opening saved models. Orbax is imported only when a run is opened."""

from shiftjax.weights.loading import load, metadata

__all__ = ["load", "metadata"]
