"""Opening saved models. Orbax and the Hub's client are imported only for sources that need them."""

from shiftjax.weights.loading import load, metadata

__all__ = ["load", "metadata"]
