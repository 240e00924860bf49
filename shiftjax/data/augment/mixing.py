"""Erasing, Mixup and CutMix of normalised images on the devices, as timm does them.

Boxes are masks rather than slices, so each function is a few element-wise operations whose
result does not depend on how the batch is sharded.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.special import betaincinv

_ERASED_AREA = (0.02, 1 / 3)
_ERASED_LOG_ASPECT = (math.log(0.3), -math.log(0.3))
_ERASE_TRIES = 10
_QUANTILES = (np.arange(1024) + 0.5) / 1024


@functools.partial(jax.jit, static_argnames="probability")
def erase(key: jax.Array, images: jax.Array, probability: float) -> jax.Array:
    """Fills a random box with Gaussian noise in each normalised image, with this probability.

    The box covers 2% to a third of the image, with an aspect from 0.3 to 1/0.3 (Zhong et al.,
    2020). `images` are `(batch, height, width, channels)`.
    """
    if not probability:
        return images
    batch, height, width, _ = images.shape
    choice_key, area_key, aspect_key, place_key, noise_key = jax.random.split(key, 5)
    tries = (batch, _ERASE_TRIES)
    area = height * width * jax.random.uniform(area_key, tries, jnp.float32, *_ERASED_AREA)
    aspect = jnp.exp(jax.random.uniform(aspect_key, tries, jnp.float32, *_ERASED_LOG_ASPECT))
    sizes = jnp.round(jnp.sqrt(jnp.stack([area * aspect, area / aspect]))).astype(jnp.int32)

    fits = (sizes[0] < height) & (sizes[1] < width)
    is_first = fits & (jnp.arange(_ERASE_TRIES)[None] == jnp.argmax(fits, axis=1, keepdims=True))
    is_taken = is_first & jax.random.bernoulli(choice_key, probability, (batch, 1))
    size = jnp.sum(sizes * is_taken[None], axis=-1)  # zero where nothing is erased
    start = jax.random.randint(place_key, (2, batch), 0, np.array([[height], [width]]) - size + 1)
    noise = jax.random.normal(noise_key, images.shape, images.dtype)
    return jnp.where(_boxes(start, start + size, height, width), noise, images)


@functools.partial(jax.jit, static_argnames=("mixup", "cutmix"))
def mix(
    key: jax.Array, images: jax.Array, targets: jax.Array, *, mixup: float, cutmix: float
) -> tuple[jax.Array, jax.Array]:
    """Mixes the examples of a batch in pairs, by one draw of Mixup or CutMix for all of them.

    A pair are neighbours, so devices that each hold an even number exchange nothing.

    Args:
        key: The source of the draw.
        images: Floats of shape `(batch, height, width, channels)`.
        targets: Probabilities of shape `(batch, classes)`.
        mixup: The α of the Beta(α, α) share that an image keeps in a blend. 0 turns it off.
        cutmix: The same for the area that it keeps around a pasted box. With both on, each is
            taken half of the time.

    Example:
        >>> images, targets = jnp.arange(2.0).reshape(2, 1, 1, 1), jnp.eye(2)
        >>> images, targets = mix(jax.random.key(0), images, targets, mixup=0.8, cutmix=0.0)
        >>> bool(jnp.allclose(images.ravel(), targets[:, 1]))
        True
    """
    if not (mixup or cutmix):
        return images, targets
    _, height, width, _ = images.shape
    switch_key, share_key, place_key = jax.random.split(key, 3)
    cuts = jax.random.bernoulli(switch_key) if mixup and cutmix else jnp.array(bool(cutmix))
    # jax.random.beta loops, and a GPU waits for its host at every turn of a loop.
    shares = [betaincinv(x, x, _QUANTILES).astype(np.float32) for x in (cutmix or 1, mixup or 1)]
    share = jax.random.choice(share_key, jnp.where(cuts, shares[0], shares[1]))

    sides = np.array([[height], [width]])
    size = (sides * jnp.sqrt(1 - share)).astype(jnp.int32)
    corner = jax.random.randint(place_key, (2, 1), 0, sides) - size // 2
    box = _boxes(corner, corner + size, height, width)
    kept = jnp.where(cuts, 1 - box, share)  # of each pixel
    share = jnp.where(cuts, 1 - box.mean(), share)  # the edges may have clipped the box
    return _blended(images, kept), _blended(targets, share)


def _boxes(start: ArrayLike, stop: ArrayLike, height: int, width: int) -> jax.Array:
    """Takes the corners `(2, boxes)` to masks `(boxes, height, width, 1)`."""
    (top, left), (bottom, right) = (jnp.reshape(x, (2, -1, 1, 1, 1)) for x in (start, stop))
    row, column = np.arange(height).reshape(1, -1, 1, 1), np.arange(width).reshape(1, 1, -1, 1)
    return (top <= row) & (row < bottom) & (left <= column) & (column < right)


def _blended(x: jax.Array, kept: jax.Array) -> jax.Array:
    even = len(x) - len(x) % 2  # an odd one out is its own partner
    swapped = x[:even].reshape(even // 2, 2, *x.shape[1:])[:, ::-1].reshape(even, *x.shape[1:])
    return (kept * x + (1 - kept) * jnp.concatenate([swapped, x[even:]])).astype(x.dtype)
