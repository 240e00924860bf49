"""The way from the caller's image to the canvas that a backbone works on, and back."""

import math
from collections.abc import Callable

import einops
import jax.numpy as jnp
from jaxtyping import Array

from shiftjax import ops
from shiftjax.errors import UsageError
from shiftjax.frames.level import Level
from shiftjax.layers import GridPolicy
from shiftjax.ops.arrays import Map, Offset, Pair, check_floating, extent
from shiftjax.ops.boundaries import circular_axes, pad_to_multiple


def halved(finer: Level, tokens: Array, offset: Offset) -> Level:
    """Locates what a layer of stride 2 made of a level, given the offset that it returned."""
    return Level(tokens, finer.offset + finer.stride * offset, 2 * finer.stride)


def as_sequence(tokens: Map, class_token: Array | None) -> Array:
    """Lays a map out row by row, behind the class token if there is one."""
    sequence = einops.rearrange(tokens, "b y x c -> b (y x) c")
    if class_token is None:
        return sequence
    first = jnp.broadcast_to(class_token.astype(tokens.dtype), sequence[:, :1].shape)
    return jnp.concatenate([first, sequence], axis=1)


def with_sequence(level: Level, sequence: Array) -> Level:
    """Undoes `as_sequence`, and puts the map in the place of the level's own."""
    rows, columns = extent(level.tokens)
    return level.replace(tokens=sequence[:, -rows * columns :].reshape(level.tokens.shape))


def to_canvas(
    images: Map,
    policy: GridPolicy,
    stride: int,
    centring_offset: Callable[[Map, int], Offset],
    landmark_offset: Callable[[Map], Offset],
) -> tuple[Map, Offset]:
    """Checks and places the images, and pads their circular axes to a multiple of `stride`."""
    check_images(images, stride)
    canvas, origin = place(images, policy, stride, centring_offset, landmark_offset)
    return pad_to_multiple(canvas, (stride, stride), circular_axes(policy.boundary)), origin


def place(
    images: Map,
    policy: GridPolicy,
    stride: int,
    centring_offset: Callable[[Map, int], Offset],
    landmark_offset: Callable[[Map], Offset],
) -> tuple[Map, Offset]:
    """Rolls the images to where the policy wants them.

    Padding to a multiple of `stride` cuts the circle open. To cut every shift of an image at the
    same place, its strongest response is moved to the centre first.

    Args:
        images: The caller's images.
        policy: The model's policy.
        stride: The model's total stride.
        centring_offset: Finds the strongest response, as `Tokenizer.centring_offset` does.
        landmark_offset: Finds the landmark, for a policy that has one.

    Returns:
        The rolled images, and the position of their first pixel in the caller's.
    """
    canvas, origin = jnp.asarray(images), jnp.zeros((images.shape[0], 2), jnp.int32)
    if policy.anchored:
        canvas, origin = ops.anchor(canvas, boundary=policy.boundary)

    if policy.landmark:
        offset = landmark_offset(canvas)
        canvas, origin = ops.shift(canvas, offset), origin + offset

    axes = zip(circular_axes(policy.boundary), extent(images), strict=True)
    cut_open = any(wraps and n % stride and n > 1 for wraps, n in axes)
    if cut_open and policy.adaptive_tokens:
        offset = centring_offset(canvas, stride)
        canvas, origin = ops.shift(canvas, offset), origin + offset
    return canvas, origin


def from_canvas(level: Level, origin: Offset, size: Pair, policy: GridPolicy) -> Level:
    """Locates a level in the caller's image, without the tokens that can only hold padding."""
    tokens, start, stride = level.tokens, level.offset, level.stride
    circular = circular_axes(policy.boundary)
    cut_open = [circular[i] and extent(tokens)[i] * stride != size[i] for i in range(2)]
    if any(cut_open):
        # The canvas's first pixels are in the last token, behind the padding. Bring it round.
        steps = (jnp.array([cut_open]) & (start > 0)).astype(jnp.int32)
        tokens, start = ops.shift(tokens, -steps), start - stride * steps
        rows, columns = (
            math.ceil((length + stride - 1) / stride) if cut else None
            for length, cut in zip(size, cut_open, strict=True)
        )
        tokens = tokens[:, :rows, :columns]
    offset = origin + start
    offset = jnp.where(jnp.array([circular]), offset % jnp.array([size], jnp.int32), offset)
    return Level(tokens, offset, stride)


def check_images(images: Array, stride: int) -> None:
    """Raises unless a model of this total stride can take `images`."""
    check_floating(images)
    height, width = extent(images)
    if min(height, width) >= stride:
        return
    channels_first = height < stride <= min(width, images.shape[-1])
    raise UsageError(
        f"Expected images of shape (batch, height, width, channels), at least {stride}×{stride}, "
        f"got {images.shape}."
        + (" If channels come first, use images.transpose(0, 2, 3, 1)." if channels_first else "")
    )
