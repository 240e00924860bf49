"""Rematerialization changes what the backward pass keeps, and nothing else."""

import collections
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shiftjax
from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Saved, numbered_classes
from tests.support.arrays import first_quick, random_variables, scenes

TWO_STAGES = {"depths": (1, 1), "num_heads": (1, 2), "width": 8}
SIZES = {
    "a_swin_micro": {"depths": (2,), "num_heads": (1,), "width": 8, "window": 2},
    "a_cvt_micro": {"depths": (2,), "num_heads": (1,), "widths": (8,)},
    "a_swinv2_micro": {"depths": (2,), "num_heads": (1,), "width": 8, "window": 2},
    "a_mvitv2_micro": {**TWO_STAGES, "image_size": 16},
    "vit_b16": {
        **{"depths": (2,), "num_heads": (1,), "width": 8, "patch": 4, "image_size": 16},
        "adaptive_tokens": True,
    },
    "swin_micro_upernet": {**TWO_STAGES, "decoder_width": 4, "bins": (2,)},
}
IMAGES = scenes(8, 16, 16)


def both_ways(name):
    options = {"num_classes": 3, "drop_path": 0.5, "anchor": False, **SIZES[name]}
    return [shiftjax.create_model(name, remat=remat, **options) for remat in (False, True)]


def loss(model, variables, params):
    logits, state = model.apply(
        {**variables, "params": params},
        IMAGES,
        train=True,
        rngs={"dropout": jax.random.key(1)},
        mutable=["batch_stats", "intermediates"],
    )
    return jnp.mean(jnp.sin(logits)), (logits, state)


def assert_same(actual, expected, tolerance):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


def gradients_and_runs(model, variables):
    """The results of a step, and how often it ran the MLP of each block."""
    runs = collections.Counter()

    def count(call, arguments, keywords, context):
        if context.module.name == "mlp" and context.method_name == "__call__":
            path = context.module.path
            jax.debug.callback(lambda _: runs.update([path]), arguments[0])
        return call(*arguments, **keywords)

    gradient = jax.grad(functools.partial(loss, model, variables), has_aux=True)
    with nn.intercept_methods(count):
        results = jax.block_until_ready(jax.jit(gradient)(variables["params"]))
    jax.effects_barrier()
    return results, list(runs.values())


@pytest.mark.parametrize("name", first_quick(list(SIZES)))
def test_each_block_runs_twice_for_the_same_outputs_state_and_gradients(name):
    models = both_ways(name)
    variables = random_variables(models[0], IMAGES)
    (plain, once), (recomputed, twice) = (gradients_and_runs(x, variables) for x in models)
    assert_same(recomputed, plain, 1e-5)
    assert (once, twice) == ([1, 1], [2, 2])


def kept_and_backward(model):
    """The bytes that the forward pass keeps, and the backward pass as text."""
    variables = random_variables(model, IMAGES)
    function = functools.partial(loss, model, variables)
    pullback = jax.eval_shape(lambda x: jax.vjp(function, x, has_aux=True)[1], variables["params"])
    backward = jax.make_jaxpr(lambda pull: pull(1.0))(pullback)
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(pullback)), str(backward)


@pytest.mark.parametrize("name", first_quick(list(SIZES)))
def test_the_backward_pass_keeps_less_and_never_chooses_again(name):
    (plain, _), (recomputed, program) = map(kept_and_backward, both_ways(name))
    assert recomputed < 0.6 * plain
    assert "argmax" not in program


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a_cvt_micro", "a_swin_micro"])
def test_the_initial_variables_are_the_same(name):
    plain, recomputed = (jax.jit(x.init)(jax.random.key(0), IMAGES) for x in both_ways(name))
    assert_same(recomputed, plain, 0)


def test_saved_weights_load_with_it():
    preprocessing = Preprocessing(image_size=16, enlarge=True, mean=(0.5,) * 3, std=(0.5,) * 3)
    metadata = Metadata(numbered_classes(3), preprocessing)
    options = {"num_classes": 3, **SIZES["a_swin_micro"]}
    description = Description.of("a_swin_micro", options, metadata)
    variables = random_variables(description.model, IMAGES)
    loaded = adapt(Saved(description, lambda: variables), {"remat": True})
    assert loaded.description.model.remat
    assert not description.model.remat
    assert_same(loaded.read(), variables, 0)


def test_it_must_be_a_flag():
    with pytest.raises(ValueError, match="remat"):
        shiftjax.create_model("swin_micro", remat="yes")
