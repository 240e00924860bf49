"""Linen modules that choose their grids from the content.

Each takes a `GridPolicy`. The default is adaptive and circular, and `GridPolicy.fixed()` gives the
ordinary layer with the same parameters. Layers never anchor: for bit-identical outputs, call
`ops.anchor` on your model's input.

A layer takes *maps* `(batch, height, width, channels)`. It chooses its own *offset* unless you give
it one: an int32 array `(batch, 2)`, the row and column of its input that become the first. A size,
a stride or a padding is one number or a pair (rows, columns), so a signal of one dimension is a map
of height one.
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
