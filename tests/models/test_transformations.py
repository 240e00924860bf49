"""Layers and models under JAX's and Flax's transformations."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from shiftjax import create_model
from shiftjax.layers import PatchMerging, Tokenizer, WindowAttention, smallest_margin
from tests.support import arrays

SMALL = {
    "num_classes": 3,
    "width": 4,
    "depths": (2, 1),
    "num_heads": (1, 2),
    "patch": 2,
    "window": 3,
}
# Between them these reach every op, with and without padding.
BOUNDARIES = ["circular", ("open", "circular")]


def small_model(boundary, **options):
    model = create_model("a_swin_micro", boundary=boundary, **SMALL, **options)
    images = arrays.noise(3, 13, 12, 2)
    return model, arrays.random_variables(model, images), images


@pytest.mark.slow
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_vmap_over_examples_and_over_weights(boundary):
    model, variables, images = small_model(boundary)
    other = arrays.random_variables(model, images, seed=1)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), variables, other)

    one_by_one = jax.vmap(lambda v, image: model.apply(v, image[None])[0], (None, 0))
    actual = jax.jit(jax.vmap(one_by_one, (0, None)))(stacked, images)
    expected = [jax.jit(model.apply)(v, images) for v in (variables, other)]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_forward_and_reverse_mode_match_finite_differences(boundary):
    with jax.enable_x64():
        model, variables, images = small_model(boundary, dtype="float64")
        inputs = jax.tree.map(lambda x: np.asarray(x, np.float64), (variables, images))
        check_grads(jax.jit(model.apply), inputs, order=1, eps=1e-7, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("layer", [Tokenizer(8, 2), PatchMerging(8)], ids=["tokens", "merging"])
def test_gradient_flows_through_the_chosen_grid_only(layer):
    x = arrays.noise(4, 6, 6, 3)
    variables = arrays.random_variables(layer, x)
    offset = jax.jit(layer.apply)(variables, x)[1]

    @jax.jit
    def gradients(offset):
        def loss(variables, x):
            return jnp.sum(layer.apply(variables, x, offset)[0] ** 2)

        return jax.tree.leaves(jax.grad(loss, (0, 1))(variables, x))

    for chosen, given in zip(gradients(None), gradients(offset), strict=True):
        np.testing.assert_allclose(chosen, given, rtol=1e-5, atol=1e-5)
    assert not np.allclose(gradients(None)[-1], gradients(offset + 1)[-1], atol=1e-2)


@pytest.mark.slow
def test_export_with_a_symbolic_batch():
    model, variables, images = small_model(("open", "circular"))
    shape = jax.export.symbolic_shape("batch, 13, 12, 2")
    apply = jax.jit(lambda x: model.apply(variables, x))
    exported = jax.export.export(apply, platforms=("cpu", "cuda", "tpu"))(
        jax.ShapeDtypeStruct(shape, jnp.float32)
    )
    np.testing.assert_allclose(exported.call(images), apply(images), atol=1e-5)


def test_layers_under_scan_and_remat_report_one_margin_for_each_example():
    class Residual(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return x + nn.remat(WindowAttention)(num_heads=2, window=2)(x), None

    class Encoder(nn.Module):
        @nn.compact
        def __call__(self, images):
            axes = {"params": 0, "intermediates": 0}
            blocks = nn.scan(Residual, variable_axes=axes, split_rngs={"params": True}, length=3)
            return blocks()(Tokenizer(8, 2)(images)[0], None)[0]

    images = arrays.noise(5, 8, 8, 1)
    variables = arrays.random_variables(Encoder(), images)
    _, state = jax.jit(lambda x: Encoder().apply(variables, x, mutable="intermediates"))(images)
    margins = [leaf for leaf in jax.tree.leaves(state) if leaf.dtype == jnp.float32]
    assert np.vstack(margins).shape == (4, 5)
    np.testing.assert_array_equal(smallest_margin(state), np.vstack(margins).min(axis=0))
