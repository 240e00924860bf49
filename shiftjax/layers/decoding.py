"""The parts of a segmentation decoder."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from shiftjax import ops
from shiftjax.layers.choices import record
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.standard import BatchNorm, fan_in_init
from shiftjax.ops.arrays import Map, Offset, extent, widen
from shiftjax.ops.boundaries import circular_axes
from shiftjax.ops.resampling import pool_to_bins


class ConvBlock(nn.Module):
    """A convolution that wraps along circular axes, a BatchNorm and a ReLU."""

    features: int
    kernel_size: int
    policy: GridPolicy
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Map, train: bool) -> Float[Array, "batch height width features"]:
        side = self.kernel_size
        shape = (side, side, x.shape[-1], self.features)
        kernel = self.param("kernel", fan_in_init, shape, jnp.float32)
        if side == 1:
            x = x @ kernel[0, 0].astype(x.dtype)
        else:
            x = ops.convolve(x, kernel, 1, padding=side // 2, boundary=self.policy.boundary)
        # One value has no variance: the running one would collapse, and evaluation blow up.
        has_statistics = train and math.prod(x.shape[:-1]) > 1
        return nn.relu(BatchNorm(not has_statistics, dtype=self.dtype, name="norm")(x))


class PyramidPooling(nn.Module):
    """Gives every token the averages of the bins that it lies in, at several sizes of bin.

    Bins overlap, so no small offset aligns them. Along circular axes they are laid with the
    strongest token in the centre.

    Attributes:
        features: The width of the output, and of each size's contribution.
        bins: How many bins lie along each axis, for each size.
        policy: Its `adaptive_windows` switches the centring on.
        dtype: The dtype of the computation.
    """

    features: int
    bins: Sequence[int]
    policy: GridPolicy
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Map, train: bool = False) -> Float[Array, "batch height width features"]:
        offset, (rows, columns) = self._centring_offset(x), extent(x)
        centred = x if offset is None else ops.shift(x, offset)
        contexts = []
        for i, bins in enumerate(self.bins):
            project = ConvBlock(self.features, 1, self.policy, self.dtype, name=f"bins_{i}")
            # The bins of a lone image differ far less than those of two, so they use and keep
            # the running statistics.
            pooled = project(pool_to_bins(centred, bins), train and x.shape[0] != 1)
            contexts.append(ops.upsample(pooled, (rows / bins, columns / bins), boundary="open"))
        context = jnp.concatenate(contexts, axis=-1)
        context = context if offset is None else ops.shift(context, -offset)
        fuse = ConvBlock(self.features, 3, self.policy, self.dtype, name="fusion")
        return fuse(jnp.concatenate([x, context], axis=-1), train)

    def _centring_offset(self, x: Map) -> Offset | None:
        circular = circular_axes(self.policy.boundary)
        if not self.policy.adaptive_windows or not any(circular):
            return None
        # A stride longer than its axis cannot divide it, which makes every position a candidate.
        rows, columns = (
            n + 1 if wraps else 1 for n, wraps in zip(extent(x), circular, strict=True)
        )
        norms = jnp.sum(jnp.abs(widen(x)), axis=-1, keepdims=True)
        selection = ops.select_offset(norms, (rows, columns), boundary=self.policy.boundary)
        return record(self, selection)
