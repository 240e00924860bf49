"""Swin Transformer (Liu et al., 2021), with fixed or adaptive grids."""

import functools
from collections.abc import Sequence
from itertools import islice

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from shiftjax.errors import UsageError, check_fraction, check_integer, unknown
from shiftjax.layers import GridPolicy, PatchMerging, Tokenizer, WindowAttention, WindowGrid
from shiftjax.layers.attention import check_heads
from shiftjax.layers.standard import DropPath, LayerNorm, Mlp, fan_in_init, weight_init
from shiftjax.models.canvas import Level, from_canvas, to_canvas
from shiftjax.ops.arrays import Map, Offset, extent

# How kernels and position tables are drawn. The published 0.02 suits wide models and long runs. A
# narrow model learns much sooner from larger kernels and attention that starts out positional.
_INITIALIZERS = {
    "published": (weight_init, weight_init),
    "quick": (fan_in_init, nn.initializers.normal(2.0)),
}


class Block(nn.Module):
    """Window attention and an MLP, each a residual branch that starts with a LayerNorm."""

    num_heads: int
    window: int
    shifted: bool
    drop_path: float
    initializer: str
    policy: GridPolicy
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Map, offset: Offset | None, train: bool) -> Map:
        kernel_init, table_init = _INITIALIZERS[self.initializer]
        y = LayerNorm(dtype=self.dtype, name="attention_norm")(x)
        y = WindowAttention(
            num_heads=self.num_heads,
            window=self.window,
            shifted=self.shifted,
            policy=self.policy,
            dtype=self.dtype,
            kernel_init=kernel_init,
            table_init=table_init,
            name="attention",
        )(y, offset)
        x = x + DropPath(self.drop_path)(y, train=train)

        y = LayerNorm(dtype=self.dtype, name="mlp_norm")(x)
        y = Mlp(dtype=self.dtype, kernel_init=kernel_init, name="mlp")(y)
        return x + DropPath(self.drop_path)(y, train=train)


class Stage(nn.Module):
    """Blocks at one resolution, on plain and shifted windows in turn."""

    num_heads: int
    window: int
    drop_paths: Sequence[float]
    initializer: str
    policy: GridPolicy
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Map, train: bool) -> Map:
        # One choice for the stage. Blocks that chose for themselves could all land on one grid,
        # and nothing would pass between windows.
        offset = WindowGrid(self.window, self.policy, name="grid")(x)
        for i, drop_path in enumerate(self.drop_paths):
            x = Block(
                num_heads=self.num_heads,
                window=self.window,
                shifted=i % 2 == 1,
                drop_path=drop_path,
                initializer=self.initializer,
                policy=self.policy,
                dtype=self.dtype,
                name=f"block_{i}",
            )(x, offset, train=train)
        return x


class Swin(nn.Module):
    """Tokenize, then attend and merge stage by stage, then pool and classify.

    Attributes:
        width: The width of the first stage. Each later stage doubles it.
        depths: The number of blocks in each stage.
        num_heads: The number of attention heads in each stage.
        patch: The side of a patch in pixels.
        window: The side of a window in tokens.
        drop_path: The last block's stochastic depth. It rises evenly from zero at the first.
        initializer: `"published"`, or `"quick"` for narrow models and short runs.
        num_classes: The number of logits, or None for pooled features.
        policy: How the grids are laid.
        dtype: The dtype of the computation and the output. Parameters stay in float32.
    """

    width: int
    depths: Sequence[int]
    num_heads: Sequence[int]
    patch: int = 4
    window: int = 7
    drop_path: float = 0.0
    initializer: str = "published"
    num_classes: int | None = 1000
    policy: GridPolicy = GridPolicy()
    dtype: DTypeLike = jnp.float32

    @property
    def stride(self) -> int:
        """The pixels from one token of the last stage to the next, and the smallest input."""
        return self.patch << (len(self.depths) - 1)

    def setup(self) -> None:
        initializer, policy, dtype = self.initializer, self.policy, self.dtype
        kernel_init, _ = _INITIALIZERS[initializer]
        rates = iter(np.linspace(0, self.drop_path, sum(self.depths)).tolist())
        self.tokenizer = Tokenizer(self.width, self.patch, policy, dtype)
        self.tokenizer_norm = LayerNorm(dtype=dtype)
        self.stage = [
            Stage(heads, self.window, tuple(islice(rates, depth)), initializer, policy, dtype)
            for depth, heads in zip(self.depths, self.num_heads, strict=True)
        ]
        self.merging = [
            PatchMerging(self.width << i, 2, policy, dtype, kernel_init)
            for i in range(1, len(self.depths))
        ]
        self.norm = LayerNorm(dtype=dtype)
        if self.num_classes is not None:
            self.head = nn.Dense(self.num_classes, dtype=dtype, kernel_init=weight_init)

    def __call__(self, images: Map, train: bool = False) -> Array:
        """Returns logits `(batch, num_classes)` for images `(batch, height, width, channels)`."""
        tokens = self.features(images, train=train)[-1].tokens
        pooled = jnp.mean(self.norm(tokens), axis=(1, 2))
        return pooled if self.num_classes is None else self.head(pooled)

    def features(self, images: Map, train: bool = False) -> tuple[Level, ...]:
        """Returns the output of every stage, finest first."""
        canvas, origin = to_canvas(images, self.policy, self.stride, self.tokenizer.centring_offset)
        x, offset = self.tokenizer(canvas)
        levels = [Level(self.stage[0](self.tokenizer_norm(x), train=train), offset, self.patch)]
        for merging, stage in zip(self.merging, self.stage[1:], strict=True):
            finer = levels[-1]
            x, offset = merging(finer.tokens)
            start = finer.offset + finer.stride * offset
            levels.append(Level(stage(x, train=train), start, 2 * finer.stride))
        return tuple(from_canvas(level, origin, extent(images), self.policy) for level in levels)

    def __post_init__(self) -> None:
        for name in ("width", "patch", "window"):
            check_integer(name, getattr(self, name))
        check_fraction("drop_path", self.drop_path)
        if self.initializer not in _INITIALIZERS:
            raise unknown("initializer", self.initializer, _INITIALIZERS)
        stages = np.shape(self.depths)
        if len(stages) != 1 or stages == (0,) or stages != np.shape(self.num_heads):
            raise UsageError(
                "depths and num_heads need one entry for each stage, "
                f"got {self.depths!r} and {self.num_heads!r}."
            )
        for count in (*self.depths, *self.num_heads):
            check_integer("Each of depths and num_heads", count)
        for i, heads in enumerate(self.num_heads):
            check_heads(heads, self.width << i)
        super().__post_init__()


swin_micro = functools.partial(
    Swin, width=32, depths=(2, 2, 2), num_heads=(1, 2, 4), window=4, initializer="quick"
)
swin_t = functools.partial(
    Swin, width=96, depths=(2, 2, 6, 2), num_heads=(3, 6, 12, 24), drop_path=0.2
)
swin_s = functools.partial(swin_t, depths=(2, 2, 18, 2), drop_path=0.3)
swin_b = functools.partial(swin_s, width=128, num_heads=(4, 8, 16, 32), drop_path=0.5)
