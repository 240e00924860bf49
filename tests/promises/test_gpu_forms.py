"""Whole models with the GPU's forms of the ops, run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.ops.backends import forms_of, on_cpu_and_gpu
from tests.promises.test_classifiers import (
    CONTROL_SHIFTS,
    MODELS,
    SMALL,
    SOME_SHIFTS,
    create,
    small_model_errors,
)
from tests.support import arrays, promises

pytestmark = pytest.mark.slow
each_model = pytest.mark.parametrize("name", MODELS)


@each_model
def test_bit_identical_with_the_anchor_and_not_without(name):
    images = promises.awkward_images(32, 32)
    with forms_of("cuda"):
        for dtype in ("float32", "bfloat16"):
            assert promises.bit_identical(create(name, dtype=dtype), images, SOME_SHIFTS).all()
        # In float32, because bfloat16 can round away all that the order of a sum changes.
        assert not promises.bit_identical(create(name, anchor=False), images, SOME_SHIFTS).all()


@each_model
def test_equivariant_without_the_anchor_and_not_with_fixed_windows(name):
    with forms_of("cuda"):
        for criterion in ("peak", "l2"):
            assert small_model_errors(name, criterion=criterion).max() < arrays.TOLERANCE
        errors = small_model_errors(name, shifts=CONTROL_SHIFTS, adaptive_windows=False)
        assert errors.min() > arrays.CLEAR_FAILURE


@each_model
@pytest.mark.parametrize("size", [(12, 12), (16, 21)])
def test_the_grids_the_features_and_the_gradients_are_those_of_the_cpu(name, size):
    model = create(name, patch=2, num_heads=(1, 2), **SMALL[name])
    images = arrays.noise(4, *size, 3)
    variables = arrays.random_variables(model, images)

    def loss(params):
        (logits, levels), state = model.apply(
            variables | {"params": params},
            images,
            method=promises.logits_and_levels,
            mutable="intermediates",
        )
        return jnp.sum(logits**2), (logits, levels, state)

    results = on_cpu_and_gpu(jax.grad(loss, has_aux=True), variables["params"])
    for theirs, ours in zip(*map(jax.tree.leaves, results), strict=True):
        tolerance = arrays.TOLERANCE * max(np.abs(theirs).max(), 1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
