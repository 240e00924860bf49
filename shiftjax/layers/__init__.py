"""Linen modules that choose their grids from the content.

Each takes a `GridPolicy`. The default is adaptive and circular, and `GridPolicy.fixed()` gives the
ordinary layer with the same parameters.
"""

from shiftjax.layers.attention import RelativePositionBias, WindowAttention, WindowGrid
from shiftjax.layers.merging import PatchMerging
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.records import smallest_margin
from shiftjax.layers.tokenizer import Tokenizer

__all__ = [
    "GridPolicy",
    "PatchMerging",
    "RelativePositionBias",
    "Tokenizer",
    "WindowAttention",
    "WindowGrid",
    "smallest_margin",
]
