"""Convolutional vision Transformer (Wu et al., 2021), with fixed or adaptive grids."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shiftjax.frames.level import Level
from shiftjax.layers import StridedConv, Tokenizer
from shiftjax.layers.pooled_attention import ConvAttention
from shiftjax.layers.standard import DropPath, LayerNorm, Mlp, weight_init
from shiftjax.models.backbone import Backbone, Encoding
from shiftjax.models.canvas import as_sequence, halved, with_sequence
from shiftjax.ops.arrays import Pair, extent


class Block(nn.Module):
    """Convolutional attention and an MLP, each a residual branch that starts with a LayerNorm."""

    attention: ConvAttention
    mlp: Mlp
    drop_path: float

    @nn.compact
    def __call__(self, x: Array, map_size: Pair, train: bool) -> Array:
        norm = functools.partial(LayerNorm, dtype=self.mlp.dtype)
        drop = functools.partial(DropPath(self.drop_path), train=train)
        x += drop(self.attention(norm(name="attention_norm")(x), map_size, train))
        return x + drop(self.mlp(norm(name="mlp_norm")(x)))


class Stage(nn.Module):
    """Blocks at one resolution. It returns the map after each, and the class token if given one."""

    norm: nn.LayerNorm
    block: Sequence[Block]

    def __call__(
        self, level: Level, class_token: Array | None, train: bool
    ) -> tuple[list[Level], Array]:
        x, outputs = as_sequence(self.norm(level.tokens), class_token), []
        for block in self.block:
            x = block(x, extent(level.tokens), train)
            outputs.append(with_sequence(level, x))
        return outputs, x[:, 0]


class CvT(Backbone, kw_only=True):
    """Embeds with a convolution before each stage. The head reads the last stage's class token.

    It has no position encoding, so `circular_positions` has nothing to change. Only the last
    stage drops paths.

    Attributes:
        widths: The width of each stage.
    """

    widths: Sequence[int]

    @property
    def stage_widths(self) -> Sequence[int]:
        return self.widths

    @nn.nowrap
    def token_centre(self, stride: int) -> float:
        return self.patch - 1 - self.patch // 2  # the stem's; later convolutions are centred

    def setup(self) -> None:
        patch, policy, dtype = self.patch, self.policy, self.dtype
        self.tokenizer = Tokenizer(
            self.widths[0], 2 * patch - 1, policy, dtype, stride=patch, padding=patch // 2
        )
        self.merging = [StridedConv(width, policy=policy, dtype=dtype) for width in self.widths[1:]]
        self.stage = list(map(self._stage, self.num_heads, self._drop_paths))
        self.class_token = self.param("class_token", weight_init, (self.widths[-1],), jnp.float32)
        self.norm = LayerNorm(dtype=dtype)

    def _encode(self, level: Level, train: bool) -> Encoding:
        stages = []
        for stage, merging in zip(self.stage[:-1], self.merging, strict=True):
            stages.append(stage(level, None, train)[0])
            finer = stages[-1][-1]
            level = halved(finer, *merging(finer.tokens))
        last, class_token = self.stage[-1](level, self.class_token, train)
        return Encoding([*stages, last], class_token)

    def _stage(self, num_heads: int, rates: Sequence[float]) -> Stage:
        options = num_heads, 2, self.policy, self.dtype, self._kernel_init
        blocks = [self._block(Block, rate, attention=ConvAttention(*options)) for rate in rates]
        return Stage(LayerNorm(dtype=self.dtype), blocks)

    @property
    def _drop_paths(self) -> list[list[float]]:
        last = np.linspace(0, self.drop_path, self.depths[-1]).tolist()
        return [*([0.0] * depth for depth in self.depths[:-1]), last]


cvt_micro = functools.partial(
    CvT, widths=(32, 64, 128), depths=(1, 2, 2), num_heads=(1, 2, 4), initializer="quick"
)
cvt_13 = functools.partial(
    CvT, widths=(64, 192, 384), depths=(1, 2, 10), num_heads=(1, 3, 6), drop_path=0.1
)
