"""Learned upsampling: from few tokens back to many."""

import einops
import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from shiftjax.errors import UsageError, check_integer
from shiftjax.layers.policy import GridPolicy
from shiftjax.layers.sharding import explicit_axes
from shiftjax.layers.standard import Initializer, fan_in_init
from shiftjax.ops.arrays import Map, Offset, Pair, as_pair, check_floating, extent
from shiftjax.ops.boundaries import circular_axes
from shiftjax.ops.patches import overlap_add


class PatchExpanding(nn.Module):
    """Projects each token to a patch, and lays the patches where a strided layer took them from.

    This is a transposed convolution on the grid of `Tokenizer`, `PatchMerging` or `StridedConv`.
    It makes no choice: given that layer's offset, its output moves with that layer's input.

    Attributes:
        features: The channels of the output.
        stride: The stride of the layer that it undoes.
        patch: The size of a patch, a multiple of the stride. Where patches overlap they are added.
            None is the stride.
        padding: How far a patch reaches back, as in the layer that it undoes.
        policy: Gives the boundary.
        dtype: The dtype of the computation. Parameters stay in float32.
        kernel_init: Draws the projection.

    Example:
        >>> import jax
        >>> from shiftjax.layers import PatchMerging
        >>> x = jax.random.normal(jax.random.key(0), (2, 8, 8, 16))
        >>> (tokens, offset), _ = PatchMerging(32).init_with_output(jax.random.key(1), x)
        >>> PatchExpanding(16).init_with_output(jax.random.key(2), tokens, offset)[0].shape
        (2, 8, 8, 16)
    """

    features: int
    stride: int | Pair = 2
    patch: int | Pair | None = None
    padding: int | Pair = 0
    policy: GridPolicy = GridPolicy()
    dtype: DTypeLike = jnp.float32
    kernel_init: Initializer = fan_in_init

    @explicit_axes
    @nn.compact
    def __call__(
        self, x: Map, offset: Offset | None, size: int | Pair | None = None
    ) -> Float[Array, "batch rows columns features"]:
        """Returns maps on the finer grid.

        Args:
            x: The tokens, `(batch, height, width, channels)`.
            offset: What the strided layer returned, `(batch, 2)`. None is the fixed grid.
            size: The height and width of that layer's input, if its stride did not divide them.
        """
        check_floating(x)
        check_integer("features", self.features)
        stride = as_pair("stride", self.stride)
        rows, columns = as_pair("patch", stride if self.patch is None else self.patch)
        if rows % stride[0] or columns % stride[1]:
            raise UsageError(f"patch must be a multiple of stride {stride}, got {self.patch}.")
        whole = extent(x)[0] * stride[0], extent(x)[1] * stride[1]
        size = whole if size is None else as_pair("size", size)
        axes = zip(circular_axes(self.policy.boundary), whole, size, stride, strict=True)
        if any(wraps and not 0 <= full - length < step for wraps, full, length, step in axes):
            raise UsageError(f"{extent(x)} tokens at a stride of {stride} do not come from {size}.")

        shape = (x.shape[-1], rows * columns * self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        patches = x.astype(self.dtype) @ kernel.astype(self.dtype)
        maps = overlap_add(
            einops.rearrange(patches, "b h w (p q c) -> b h w p q c", p=rows, q=columns),
            stride,
            offset,
            padding=as_pair("padding", self.padding, minimum=0),
            size=size,
            boundary=self.policy.boundary,
        )
        return maps + bias.astype(self.dtype)[None, None, None]
