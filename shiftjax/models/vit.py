"""The plain Vision Transformer (Dosovitskiy et al., 2021), whose patch grid can be adaptive.

Its position embedding is absolute, so no choice of grid makes it equivariant.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import einops
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from shiftjax import limits
from shiftjax.errors import UsageError, check_positive
from shiftjax.frames.level import Level
from shiftjax.layers import Tokenizer
from shiftjax.layers.standard import DropPath, Mlp, attend, weight_init
from shiftjax.models.backbone import Backbone, Encoding
from shiftjax.models.canvas import as_sequence, with_sequence
from shiftjax.ops.arrays import Pair, as_pair, extent
from shiftjax.ops.boundaries import open_axes
from shiftjax.ops.positions import resize_table


class Block(nn.Module):
    """Global attention and an MLP, each a residual branch that starts with a LayerNorm.

    With `layer_scale`, each branch ends with a learned factor for each channel.
    """

    num_heads: int
    mlp: Mlp
    drop_path: float
    epsilon: float
    layer_scale: bool = False

    @nn.compact
    def __call__(self, x: Array, biases: Sequence[Array], train: bool) -> Array:
        dense = functools.partial(nn.Dense, dtype=self.mlp.dtype, kernel_init=self.mlp.kernel_init)
        norm = functools.partial(nn.LayerNorm, self.epsilon, dtype=self.mlp.dtype)
        drop = functools.partial(DropPath(self.drop_path), train=train)

        qkv = dense(3 * x.shape[-1], name="qkv")(norm(name="attention_norm")(x))
        q, k, v = einops.rearrange(qkv, "b t (n h d) -> n b h t d", n=3, h=self.num_heads)
        y = attend(q * q.shape[-1] ** -0.5, k, v, *biases)
        y = einops.rearrange(y, "b h t d -> b t (h d)")
        x += drop(self._scaled("attention_scale", dense(x.shape[-1], name="output")(y)))
        return x + drop(self._scaled("mlp_scale", self.mlp(norm(name="mlp_norm")(x))))

    @nn.nowrap
    def _scaled(self, name: str, x: Array) -> Array:
        if not self.layer_scale:
            return x
        scale = self.param(name, nn.initializers.ones, x.shape[-1:], jnp.float32)
        return x * scale.astype(x.dtype)[None, None]


class ViT(Backbone, kw_only=True):
    """One stage of global attention. The head reads the class token.

    Attributes:
        width: The width of a token.
        image_size: The side of the image that the position embedding is made for, or its height
            and width. At other sizes it is interpolated.
        epsilon: That of the LayerNorms.
    """

    width: int
    patch: int = 16
    image_size: int | Pair = 224
    epsilon: float = 1e-12

    switches = ("adaptive_tokens",)
    can_be_equivariant = False
    _counts: ClassVar = {"width": limits.WIDTH}
    _pairs: ClassVar = {"image_size": limits.SIDE}
    _layer_scale: ClassVar[bool] = False

    @property
    def stage_widths(self) -> Sequence[int]:
        return [self.width]

    def setup(self) -> None:
        self.tokenizer = Tokenizer(self.width, self.patch, self.policy, self.dtype)
        self.class_token = self.param("class_token", weight_init, (self.width,), jnp.float32)
        shape = (1 + math.prod(self.embedding_size), self.width)
        self.embedding = self.param("position_embedding", weight_init, shape, jnp.float32)
        options = {"epsilon": self.epsilon, "layer_scale": self._layer_scale}
        self.block = [
            self._block(Block, rate, num_heads=self.num_heads[0], **options)
            for rate in self._drop_paths[0]
        ]
        self.norm = nn.LayerNorm(self.epsilon, dtype=self.dtype)

    def _encode(self, level: Level, train: bool) -> Encoding:
        x, outputs = self._sequence(level), []
        leading = x.shape[1] - math.prod(extent(level.tokens))
        biases = [self._border_bias(level, leading)] if self.policy.adaptive_tokens else []
        for block in self.block:
            x = block(x, biases, train)
            outputs.append(with_sequence(level, x))
        return Encoding([outputs], x[:, 0])

    def _sequence(self, level: Level) -> Array:
        """The first block's input, which ends with the patches."""
        embedding = self._positions(extent(level.tokens)).astype(self.dtype)
        return as_sequence(level.tokens, self.class_token) + embedding[None]

    def _positions(self, map_size: Pair) -> Array:
        return resize_embedding(self.embedding, self.embedding_size, map_size)

    @property
    def embedding_size(self) -> Pair:
        """The rows and columns of the position embedding."""
        rows, columns = (math.ceil(n / self.patch) for n in as_pair("image_size", self.image_size))
        return rows, columns

    def _border_bias(self, level: Level, leading: int) -> Array:
        """Weights each key by the cube of the share of its patch that the offset left inside.

        A pretrained ViT attends to the reflection at the border as if it were content. Weighting
        by the share itself, or masking these tokens outright, leaves its logits less steady.
        The `leading` tokens, which come before the patches, keep their weight.
        """
        shares = []
        for axis, ends in enumerate(open_axes(self.policy.boundary)):
            count = extent(level.tokens)[axis]
            start = jnp.arange(count)[None] + ends * level.offset[:, axis, None] / self.patch
            shares.append(jnp.minimum(start + 1, count) - jnp.maximum(start, 0))
        inside = einops.rearrange(
            shares[0][:, :, None] * shares[1][:, None], "b y x -> b 1 1 (y x)"
        )
        return jnp.pad(3 * jnp.log(inside), [(0, 0), (0, 0), (0, 0), (leading, 0)])

    def __post_init__(self) -> None:
        if isinstance(self.depths, Sequence) and len(self.depths) > 1:
            raise UsageError(f"A ViT has one stage, got depths {self.depths!r}.")
        check_positive("epsilon", self.epsilon)
        super().__post_init__()


def resize_embedding(
    embedding: Array,
    made_for: Pair,
    map_size: Pair,
    resize: Callable[[Array, Pair], Array] = resize_table,
) -> Array:
    """Fits the positions of one map, which follow the class token's, to another map."""
    grid = resize(embedding[1:].reshape(*made_for, -1), map_size)
    return jnp.concatenate([embedding[:1], grid.reshape(-1, grid.shape[-1])])


vit_b16 = functools.partial(ViT, width=768, depths=(12,), num_heads=(12,))
