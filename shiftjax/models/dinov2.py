"""DINOv2 (Oquab et al., 2024): a ViT with scaled branches, and registers (Darcet et al., 2024)."""

import functools

import jax.numpy as jnp
from jaxtyping import Array

from shiftjax import limits
from shiftjax.errors import check_integer
from shiftjax.frames.level import Level
from shiftjax.layers.standard import weight_init
from shiftjax.models import vit
from shiftjax.models.backbone import Encoding
from shiftjax.models.canvas import Origin, check_images
from shiftjax.ops.arrays import Map, Pair, as_pair, extent
from shiftjax.ops.boundaries import open_axes
from shiftjax.ops.positions import resize_as_pytorch


class DINOv2(vit.ViT, kw_only=True):
    """The pooled features are the class token. The head reads it joined to the patches' mean.

    As in the published model, the pixels after the last whole patch of an open axis are not read.

    Attributes:
        registers: The number of learned tokens that follow the class token. They have no position,
            and are in no output.
        antialias: Whether the position embedding is filtered as it is interpolated, as in the
            published models with registers.
    """

    patch: int = 14
    image_size: int | Pair = 518
    epsilon: float = 1e-6
    registers: int = 0
    antialias: bool = False

    # It is made for 518 pixels and used at any size, so a resized one would be resized again.
    keeps_tables = True
    _layer_scale = True

    def setup(self) -> None:
        super().setup()
        if self.registers:
            shape = (self.registers, self.width)
            self.register_tokens = self.param("register_tokens", weight_init, shape, jnp.float32)

    def encode_canvas(self, images: Map, train: bool) -> tuple[Encoding, Origin]:
        check_images(images, self.stride)
        height, width = (
            length - length % self.patch if ends else length
            for length, ends in zip(extent(images), open_axes(self.policy.boundary), strict=True)
        )
        return super().encode_canvas(images[:, :height, :width], train)

    def _sequence(self, level: Level) -> Array:
        x = super()._sequence(level)
        if not self.registers:
            return x
        registers = jnp.tile(self.register_tokens.astype(x.dtype), (len(x), 1, 1))
        return jnp.concatenate([x[:, :1], registers, x[:, 1:]], axis=1)

    def _positions(self, map_size: Pair) -> Array:
        resize = functools.partial(resize_as_pytorch, antialias=self.antialias)
        return vit.resize_embedding(self.embedding, self.embedding_size, map_size, resize)

    def _pool(self, encoding: Encoding) -> Array:
        class_token = super()._pool(encoding)
        if self.num_classes is None:
            return class_token
        patches = self.norm(encoding.stages[-1][-1].tokens)
        return jnp.concatenate([class_token, jnp.mean(patches, axis=(1, 2))], axis=-1)

    @property
    def embedding_size(self) -> Pair:
        rows, columns = (max(n // self.patch, 1) for n in as_pair("image_size", self.image_size))
        return rows, columns

    def __post_init__(self) -> None:
        check_integer("registers", self.registers, minimum=0, maximum=limits.WINDOW)
        super().__post_init__()


dinov2_s14 = functools.partial(DINOv2, width=384, depths=(12,), num_heads=(6,))
dinov2_b14 = functools.partial(DINOv2, width=768, depths=(12,), num_heads=(12,))
dinov2_l14 = functools.partial(DINOv2, width=1024, depths=(24,), num_heads=(16,))
