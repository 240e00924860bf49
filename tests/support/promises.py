"""Measurements of the promises, for any model of any size."""

import functools
import itertools
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from shiftjax import ops
from shiftjax.layers.policy import MODULES
from tests.support import arrays


def each_module_of(names):
    """Pairs each model with each of its adaptive modules. CvT has no position encoding."""
    pairs = itertools.product(names, MODULES)
    return [(name, x) for name, x in pairs if not ("cvt" in name and x == "circular_positions")]


def logits_and_levels(model, images):
    """Both come from one pass through the encoder, which halves the program."""
    encodings = []

    def once(call, arguments, keywords, context):
        if context.method_name != "encode_canvas":
            return call(*arguments, **keywords)
        if not encodings:
            encodings.append(call(*arguments, **keywords))
        return encodings[0]

    with nn.intercept_methods(once):
        return model(images), model.features(images)


@functools.cache
def shared_apply(model, variant=jax.jit, **options):
    """`model.apply`, compiled once for all tests. It is not for those that patch the model."""
    return variant(functools.partial(model.apply, **options))


def unanchored_errors(model, images, shifts, variant=jax.jit, *, levels=True, **options):
    """The worst error of the logits, and of every level, for each example that is no near tie."""
    assert not model.policy.anchored, "the anchor would make any model pass"
    apply = variant(arrays.with_margin(model, logits_and_levels if levels else None))
    apply = functools.partial(apply, arrays.random_variables(model, images))

    def outputs(images):
        output, margins = apply(images)
        if not levels:
            return [output], margins
        size = images.shape[1:3]
        # A few channels show a fault as well as all do, in far less memory.
        maps = [(np.asarray(x.tokens)[..., :4], x.offset, x.stride) for x in output[1]]
        return [output[0], *(arrays.at_their_pixels(*level, size) for level in maps)], margins

    return arrays.shift_errors(outputs, images, shifts, **options)


def bit_identical(model, images, shifts, variant=jax.jit):
    """Tells for each example whether its logits keep every bit under all `shifts`."""
    apply = functools.partial(shared_apply(model, variant), arrays.random_variables(model, images))

    def bits(shift):
        logits = np.asarray(apply(jax.device_put(arrays.rolled(images, shift))))
        assert logits.dtype == model.dtype
        assert np.isfinite(logits.astype(np.float32)).all()
        return logits.view(np.uint8)

    original = bits((0, 0))
    assert len(np.unique(original, axis=0)) > len(images) // 2, "a constant model would pass"
    return np.all([bits(shift) == original for shift in shifts], axis=(0, 2))


def awkward_images(height, width):
    images = [arrays.patterns(height, width), arrays.noise(2, height, width, 1)]
    padding = ((0, 0), (0, height - 32), (0, width - 32), (0, 0))
    return np.concatenate([*images, np.pad(arrays.fashion_images(4), padding)])


def without_gradient(model, images, variant=jax.jit):
    """The paths of the parameter arrays whose gradient is zero or not finite.

    A softmax ignores what is added to all keys alike, so their biases may have none.
    """

    def loss(params):
        logits, levels = model.apply(
            variables | {"params": params}, images, method=logits_and_levels
        )
        # CvT's head reads only the class token, so its last queries matter only to the features.
        return jnp.sum(logits**2) + (jnp.sum(levels[-1].tokens) if "class_token" in params else 0)

    variables = arrays.random_variables(model, images)
    gradients = jax.device_get(variant(jax.grad(loss))(variables["params"]))
    return [
        path
        for path, gradient in traverse_util.flatten_dict(gradients, sep="/").items()
        if not np.isfinite(gradient).all()
        or (np.abs(gradient).max() <= 1e-6 and not re.search("/key(_norm)?/bias$", path))
    ]


def mask_errors(model, images, shifts, variant=jax.jit, **options):
    """The worst error of both heads' logits, for each example that is no near tie."""
    assert not model.policy.anchored, "the anchor would make any model pass"
    apply = variant(arrays.with_margin(model, lambda model, x: model(x, auxiliary=True)))
    apply = functools.partial(apply, arrays.random_variables(model, images))
    return arrays.shift_errors(apply, images, shifts, **options)


def masks_move_bit_for_bit(model, images, shifts):
    """Tells for each example whether its logits move with it, up to the image's own symmetries."""
    apply = functools.partial(jax.jit(model.apply), arrays.random_variables(model, images))
    original = np.asarray(apply(images))
    assert original.dtype == model.dtype
    assert np.isfinite(original.astype(np.float32)).all()
    assert np.ptp(original[-1].astype(np.float32), axis=(0, 1)).all(), "a flat output would pass"

    def moves(image, before, after, shift):
        back = np.roll(after, np.negative(shift), axis=(0, 1))
        # A symmetry takes the first pixel to one with the same logits, so only those are tried.
        for lag in np.argwhere((back == before[0, 0]).all(axis=-1)):
            is_symmetry = np.array_equal(np.roll(image, lag, axis=(0, 1)), image)
            if is_symmetry and np.roll(before, lag, axis=(0, 1)).tobytes() == back.tobytes():
                return True
        return False

    outcomes = []
    for shift in shifts:
        examples = zip(
            images, original, np.asarray(apply(arrays.rolled(images, shift))), strict=True
        )
        outcomes.append([moves(*example, shift) for example in examples])
    return np.all(outcomes, axis=0)


def with_attention_biases(model, variables, images):
    """A ViT's output, and the biases that its first block is given."""
    biases = []

    def keep_biases(call, arguments, keywords, context):
        if context.module.name == "block_0" and context.method_name == "__call__":
            biases.extend(arguments[1])
        return call(*arguments, **keywords)

    with nn.intercept_methods(keep_biases):
        return model.apply(variables, images), biases


def ignore_offsets(monkeypatch, factor):
    """Breaks the decoder: its upsampling by this factor forgets the encoder's offset."""
    upsample = ops.upsample

    def forgetful(x, factors, offset=None, **options):
        return upsample(x, factors, None if factors == (factor, factor) else offset, **options)

    monkeypatch.setattr(ops, "upsample", forgetful)
