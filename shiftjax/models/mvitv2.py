"""Multiscale Vision Transformer V2 (Li et al., 2022), with fixed or adaptive grids."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn

from shiftjax import limits, ops
from shiftjax.frames.level import Level
from shiftjax.layers import PooledAttention, Tokenizer
from shiftjax.layers.standard import DropPath, Mlp
from shiftjax.models.backbone import Backbone, Encoding
from shiftjax.models.canvas import halved
from shiftjax.ops.arrays import Pair, as_pair, stored_on_gpu
from shiftjax.ops.convolution import max_pool

LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-6)


class Block(nn.Module):
    """Pooled attention and an MLP. A block that pools its queries halves the map and widens it."""

    attention: PooledAttention
    mlp: Mlp
    drop_path: float

    @nn.compact
    def __call__(self, level: Level, train: bool) -> Level:
        policy, dtype = self.attention.policy, self.attention.dtype
        norm = functools.partial(LayerNorm, dtype=dtype)
        drop = functools.partial(DropPath(self.drop_path), train=train)

        x, halves = level.tokens, self.attention.query_stride == 2
        if halves and policy.low_pass:
            # Or a GPU would hand the sums to the norm in float32, at twice the bytes.
            x = stored_on_gpu(ops.low_pass(x, boundary=policy.boundary))
        normalised = norm(name="attention_norm")(x)
        y, offset = self.attention(normalised)
        if halves:
            skip = nn.Dense(y.shape[-1], dtype=dtype, kernel_init=self.mlp.kernel_init, name="skip")
            start = offset if policy.adaptive_merging else None
            x = max_pool(skip(normalised), 2, start, boundary=policy.boundary)
        x += drop(y)
        x += drop(self.mlp(norm(name="mlp_norm")(x)))
        return halved(level, x, offset) if halves else level.replace(tokens=x)


class Stage(nn.Module):
    """Blocks whose outputs have one resolution. It returns the output of each."""

    block: Sequence[Block]

    def __call__(self, level: Level, train: bool) -> list[Level]:
        outputs = []
        for block in self.block:
            level = block(level, train)
            outputs.append(level)
        return outputs


class MViTv2(Backbone, kw_only=True):
    """Attends globally to pooled keys. The first block of each later stage pools its queries too.

    Attributes:
        width: The width of the first stage. Each later stage doubles it.
        key_stride: The spacing of the first stage's keys. Each later stage halves it, down to 1.
        image_size: The position tables are made for the longer side of this image. For other
            sides they are interpolated.
    """

    width: int
    key_stride: int = 4
    image_size: int | Pair = 224

    _counts: ClassVar = {"width": limits.WIDTH, "key_stride": limits.WINDOW}
    _pairs: ClassVar = {"image_size": limits.SIDE}

    @property
    def stage_widths(self) -> Sequence[int]:
        return [self.width << i for i in range(len(self.depths))]

    @nn.nowrap
    def token_centre(self, stride: int) -> float:
        return 0  # every convolution is padded by half its kernel

    def setup(self) -> None:
        patch = self.patch
        self.tokenizer = Tokenizer(
            self.width, 2 * patch - 1, self.policy, self.dtype, stride=patch, padding=patch - 1
        )
        self.stage = [
            Stage([self._block_of(stage, i, rate) for i, rate in enumerate(rates)])
            for stage, rates in enumerate(self._drop_paths)
        ]
        self.norm = LayerNorm(dtype=self.dtype)

    def _encode(self, level: Level, train: bool) -> Encoding:
        stages = []
        for stage in self.stage:
            stages.append(stage(level, train))
            level = stages[-1][-1]
        return Encoding(stages, level.tokens)

    def _block_of(self, stage: int, index: int, drop_path: float) -> Any:
        halves = stage > 0 and index == 0
        input_stride = self.patch << (stage - 1 if halves else stage)
        attention = PooledAttention(
            features=self.stage_widths[stage],
            num_heads=self.num_heads[stage],
            map_side=math.ceil(max(as_pair("image_size", self.image_size)) / input_stride),
            query_stride=2 if halves else 1,
            key_stride=max(self.key_stride >> stage, 1),
            policy=self.policy,
            dtype=self.dtype,
            kernel_init=self._kernel_init,
        )
        return self._block(Block, drop_path, attention=attention)


mvitv2_micro = functools.partial(
    MViTv2,
    width=32,
    depths=(1, 2, 1),
    num_heads=(1, 2, 4),
    key_stride=2,
    image_size=32,
    initializer="quick",
)
mvitv2_t = functools.partial(
    MViTv2, width=96, depths=(1, 2, 5, 2), num_heads=(1, 2, 4, 8), drop_path=0.1
)
