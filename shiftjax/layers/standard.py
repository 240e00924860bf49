"""The ordinary parts of a transformer, with the published models' settings in place of Flax's."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

weight_init = nn.initializers.normal(0.02)

Dense = functools.partial(nn.Dense, kernel_init=weight_init)
LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-5)


class Mlp(nn.Module):
    """Two dense layers round an exact GELU."""

    ratio: int = 4
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = Dense(self.ratio * x.shape[-1], dtype=self.dtype, name="expand")(x)
        hidden = nn.gelu(hidden, approximate=False)
        return Dense(x.shape[-1], dtype=self.dtype, name="reduce")(hidden)


class DropPath(nn.Module):
    """Stochastic depth: in training, drops a whole residual branch for some examples."""

    rate: float

    @nn.compact
    def __call__(self, x: Array, *, train: bool) -> Array:
        dropout = nn.Dropout(self.rate, broadcast_dims=tuple(range(1, x.ndim)))
        return dropout(x, deterministic=not train)
