"""Ops that take another form on each backend, or give JAX their transposes, against plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

from shiftjax import ops
from shiftjax.ops.responses import respond
from tests.support import arrays

OFFSET = np.array([[1, -2], [0, 3]])


def pick(forms, name):
    return forms.get(name, forms["default"])


def pooled(x, kernel, boundary):
    return ops.convolve(x, kernel, (2, 1), jnp.asarray(OFFSET), padding=1, boundary=boundary)


@pytest.mark.parametrize("boundary", ["circular", ("open", "circular")])
@pytest.mark.parametrize("features", [(), (2,)], ids=["depthwise", "full"])
def test_the_forms_for_accelerators_give_the_values_and_gradients_of_the_cpu(
    boundary, features, monkeypatch
):
    x, kernel, taken = arrays.noise(2, 6, 5, 3), arrays.noise(3, 2, 3, *features), set()

    def results():
        def function(x, kernel):
            moved = ops.shift(x, jnp.asarray(OFFSET), boundary=boundary, fill="reflect")
            y, pull_back = jax.vjp(lambda *inputs: pooled(*inputs, boundary), moved, kernel)
            return y, *pull_back(jnp.sin(y))

        return jax.jit(function)(x, kernel)

    def as_on_a_tpu(*arguments, default, tpu=None, **_):
        taken.add(tpu is None)
        return (tpu or default)(*arguments)

    expected = results()
    monkeypatch.setattr(jax.lax, "platform_dependent", as_on_a_tpu)
    jax.clear_caches()
    actual = results()
    jax.clear_caches()
    assert taken == ({False, True} if boundary == "circular" or features else {False})
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_depthwise_filter_has_second_derivatives_in_both_modes():
    with jax.enable_x64():
        inputs = (np.float64(arrays.noise(*shape)) for shape in [(2, 5, 4, 2), (3, 2, 2)])
        check_grads(jax.jit(lambda *x: pooled(*x, "open") ** 2), tuple(inputs), order=2)


@pytest.mark.parametrize("argument", ["x", "kernel"])
def test_the_transpose_of_a_depthwise_filter_is_its_gradient(argument):
    inputs = {"x": arrays.noise(2, 6, 5, 3), "kernel": arrays.noise(3, 2, 3)}

    def function(value):
        return pooled(**{**inputs, argument: value}, boundary="circular")

    y, pull_back = jax.vjp(function, inputs[argument])
    transpose = jax.linear_transpose(function, inputs[argument])
    np.testing.assert_allclose(transpose(y)[0], pull_back(y)[0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("split", ["images", "kernels"])
def test_a_depthwise_filter_and_its_gradient_under_shard_map(split):
    x, kernel = arrays.noise(2, 4, 4, 6), arrays.noise(3, 3, 6)
    mesh = jax.make_mesh((1,), ("i",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:1])

    def function(x, kernel):
        return ops.convolve(x, kernel, 2, padding=1)

    specs = (P("i"), P()) if split == "images" else (P(), P("i"))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P("i"))
    actual, expected = (
        jax.jit(jax.grad(lambda *x, f=f: jnp.sum(f(*x) ** 2), (0, 1)))(x, kernel)
        for f in (mapped, function)
    )
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "kernel_shape",
    [(2, 3, 16, 8), (7, 4, 3, 8), (2, 2, 3, 9)],
    ids=["by places", "by blocks", "plain"],
)
@pytest.mark.parametrize("modes", [("wrap", "wrap"), ("constant", "wrap")])
@pytest.mark.parametrize("form", ["cpu", "default"])
def test_every_arrangement_of_the_scores_is_the_convolution(kernel_shape, modes, form, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *xs, **forms: pick(forms, form)(*xs))
    x, kernel = arrays.noise(2, 9, 10, kernel_shape[2]), arrays.noise(*kernel_shape)
    padded = np.pad(x, [(0, 0), (1, 2), (0, 0), (0, 0)], modes[0])
    padded = np.pad(padded, [(0, 0), (0, 0), (0, 3), (0, 0)], modes[1])
    patches = np.lib.stride_tricks.sliding_window_view(padded, kernel_shape[:2], (1, 2))
    expected = np.linalg.norm(np.einsum("bhwcpq,pqcf->bhwf", patches, kernel), axis=-1)
    margins = ((1, 2), modes[0]), ((0, 3), modes[1])
    actual = jax.jit(lambda *xs: respond.__wrapped__(*xs, margins, as_norms=True))(x, kernel)
    np.testing.assert_allclose(np.linalg.norm(actual, axis=-1), expected, rtol=1e-5)
