"""Linen modules that choose their grids from the content.

Each takes a `GridPolicy`. The default is adaptive and circular, and `GridPolicy.fixed()` gives the
ordinary layer with the same parameters.
"""

from shiftjax.layers.attention import CosineWindowAttention, WindowAttention, WindowGrid
from shiftjax.layers.choices import smallest_margin
from shiftjax.layers.convolution import StridedConv
from shiftjax.layers.expanding import PatchExpanding
from shiftjax.layers.merging import PatchMerging
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.pooled_attention import PooledAttention
from shiftjax.layers.positions import RelativePositionBias
from shiftjax.layers.tokenizer import Tokenizer

__all__ = [
    "CosineWindowAttention",
    "GridPolicy",
    "PatchExpanding",
    "PatchMerging",
    "PooledAttention",
    "RelativePositionBias",
    "StridedConv",
    "Tokenizer",
    "WindowAttention",
    "WindowGrid",
    "smallest_margin",
]
