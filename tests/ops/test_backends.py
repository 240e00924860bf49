"""Ops that take another form on each backend, or give JAX their transposes, against plain ones."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

from shiftjax import ops
from shiftjax.layers.standard import _gelu, attend
from shiftjax.ops import anchoring
from shiftjax.ops.responses import respond
from shiftjax.ops.shifting import wrap
from tests.ops.backends import forms_of, on_cpu_and_gpu
from tests.support import arrays

OFFSET = np.array([[1, -2], [0, 3]])


def pick(forms, name):
    return forms.get(name, forms["default"])


def pooled(x, kernel, boundary):
    return ops.convolve(x, kernel, (2, 1), jnp.asarray(OFFSET), padding=1, boundary=boundary)


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["circular", ("open", "circular")])
@pytest.mark.parametrize("features", [(), (2,)], ids=["depthwise", "full"])
@pytest.mark.parametrize("backend", ["tpu", "cuda"])
def test_the_forms_for_accelerators_give_the_values_and_gradients_of_the_cpu(
    boundary, features, backend
):
    x, kernel = arrays.noise(2, 6, 5, 3), arrays.noise(3, 2, 3, *features)

    def results():
        def function(x, kernel):
            moved = ops.shift(x, jnp.asarray(OFFSET), boundary=boundary, fill="reflect")
            y, pull_back = jax.vjp(lambda *inputs: pooled(*inputs, boundary), moved, kernel)
            return y, *pull_back(jnp.sin(y))

        return jax.jit(function)(x, kernel)

    expected = results()
    with forms_of(backend) as own:
        actual = results()
    assert any(own)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("offset", [None, OFFSET, OFFSET[:1]], ids=["fixed", "own", "shared"])
def test_a_gpu_wraps_with_a_gather_whose_gradient_needs_no_scatter(offset):
    def function(x):
        y, pull_back = jax.vjp(lambda x: wrap(x, [(1, 2), (7, 0)], offset), x)
        return y, *pull_back(jnp.sin(y))

    x, offset = arrays.noise(2, 6, 5, 3), None if offset is None else jnp.asarray(offset)
    (y, gradient), actual = on_cpu_and_gpu(function, x)
    np.testing.assert_array_equal(actual[0], y)
    np.testing.assert_allclose(actual[1], gradient, atol=1e-5)
    for backend, scatters in [("cpu", True), ("cuda", False)]:
        program = jax.jit(function).trace(x).lower(lowering_platforms=(backend,)).as_text()
        assert ("scatter" in program) == scatters


@pytest.mark.parametrize("size", arrays.first_quick([(33, 20), (1, 300), (16, 2), (224, 224)], 2))
@pytest.mark.parametrize("boundary", arrays.first_quick(["circular", ("open", "circular")]))
def test_a_gpu_anchors_at_the_same_position(size, boundary):
    rows, columns = np.indices(size)
    tied = np.stack([0 * rows, rows % 3, columns % 5, (rows + columns) % 2])[..., None]
    images = np.concatenate([arrays.noise(12, *size, 1), tied], dtype=np.float32)
    expected, actual = on_cpu_and_gpu(lambda x: ops.anchor(x, boundary=boundary)[1], images)
    assert actual.dtype == expected.dtype
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_array_equal(actual, expected)


def test_the_second_hash_and_then_the_order_break_ties_on_every_backend():
    high, low = np.random.default_rng(0).integers(1, 4, (2, 64, 5, 6), np.uint32) * 0x50000000
    first = np.argmax((high.astype(np.uint64) << 32 | low).reshape(64, -1), axis=1)
    for largest in (anchoring._largest_by_axes, anchoring._largest_in_one_pass):
        actual = jax.jit(largest)(high, low)
        np.testing.assert_array_equal(actual, np.stack(np.divmod(first, 6), axis=1))


@pytest.mark.parametrize(
    ("kernel_shape", "options"),
    arrays.first_rows_quick(
        [
            ((4, 4, 3, 8), {}),
            ((2, 2, 16, 8), {}),
            ((4, 4, 3, 24), {"criterion": "l2"}),
            ((7, 7, 3, 8), {"stride": 4, "padding": 2}),
            ((7, 7, 1, 8), {"stride": 4, "padding": 3, "boundary": ("open", "circular")}),
            ((3, 3, 32, 8), {"stride": 2, "padding": 1, "boundary": "open"}),
            ((3, 3, 8), {"stride": 2, "padding": 1}),
        ],
        3,
    ),
)
@pytest.mark.parametrize("dtype", arrays.first_quick(["bfloat16", "float32"]))
def test_a_gpu_chooses_the_same_patches(kernel_shape, options, dtype):
    x, kernel = arrays.noise(32, 16, 12, kernel_shape[2]).astype(dtype), arrays.noise(*kernel_shape)
    expected, actual = on_cpu_and_gpu(partial(ops.select_patch_offset, **options), x, kernel)
    clear = arrays.decided(expected.margin, at_least=0.95)
    assert len(np.unique(expected.offset, axis=0)) >= 4
    np.testing.assert_array_equal(actual.offset[clear], expected.offset[clear])
    np.testing.assert_allclose(actual.margin, expected.margin, atol=arrays.ROUNDING)


@pytest.mark.parametrize(("queries", "keys"), [(9, 9), (8, 3), (1, 16)])
def test_a_gpu_pads_attention_to_whole_tiles_and_changes_nothing(queries, keys):
    shapes = [(2, 3, n, 4) for n in (queries, keys, keys)] + [(2, 3, queries, keys)]
    inputs = [arrays.noise(*x, seed=i).astype("float16") for i, x in enumerate(shapes)]
    inputs.append(arrays.noise(2, 1, 1, keys) - 200)  # absent keys must still count for nothing

    def function(*inputs):
        y, pull_back = jax.vjp(attend, *inputs)
        return y, *pull_back(jnp.sin(y))

    for theirs, ours in zip(*on_cpu_and_gpu(function, *inputs), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, atol=4e-3)


def test_the_gelu_of_a_gpu_is_as_near_the_exact_one_as_bfloat16_allows():
    x = jnp.linspace(-8, 8, 4001).astype("bfloat16")
    wide = x.astype("float32")
    exact = jax.nn.gelu(wide, approximate=False)
    (by_erf, slope), (by_tanh, same_slope) = on_cpu_and_gpu(
        lambda x: jax.jvp(_gelu, (x,), (jnp.ones_like(x),)), x
    )
    np.testing.assert_array_equal(same_slope, slope)
    np.testing.assert_allclose(np.float32(by_tanh), exact, rtol=2**-7, atol=2**-7)
    # A GPU evaluates it in float32, before the product is rounded.
    gap = np.abs(jax.nn.gelu(wide, approximate=True) - exact).max()
    assert gap < 5e-4 < np.abs(np.float32(by_erf) - exact)[x < 0].max()
    with forms_of("cuda"):
        np.testing.assert_allclose(_gelu(wide), exact, atol=1e-6)


def test_a_depthwise_filter_has_second_derivatives_in_both_modes():
    with jax.enable_x64():
        inputs = (np.float64(arrays.noise(*shape)) for shape in [(2, 5, 4, 2), (3, 2, 2)])
        check_grads(jax.jit(lambda *x: pooled(*x, "open") ** 2), tuple(inputs), order=2)


@pytest.mark.slow
def test_a_circular_filter_has_second_derivatives_on_a_gpu():
    with jax.enable_x64(), forms_of("cuda"):
        inputs = (np.float64(arrays.noise(*shape)) for shape in [(2, 6, 4, 2), (3, 2, 2)])
        check_grads(jax.jit(lambda *x: pooled(*x, "circular") ** 2), tuple(inputs), order=2)


@pytest.mark.parametrize("argument", ["x", "kernel"])
def test_the_transpose_of_a_depthwise_filter_is_its_gradient(argument):
    inputs = {"x": arrays.noise(2, 6, 5, 3), "kernel": arrays.noise(3, 2, 3)}

    def function(value):
        return pooled(**{**inputs, argument: value}, boundary="circular")

    y, pull_back = jax.vjp(function, inputs[argument])
    transpose = jax.linear_transpose(function, inputs[argument])
    np.testing.assert_allclose(transpose(y)[0], pull_back(y)[0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("split", ["images", "kernels"])
@pytest.mark.parametrize("forms", [nullcontext, partial(forms_of, "cuda")], ids=["cpu", "cuda"])
def test_a_depthwise_filter_and_its_gradient_under_shard_map(split, forms):
    x, kernel = arrays.noise(2, 4, 4, 6), arrays.noise(3, 3, 6)
    mesh = jax.make_mesh((1,), ("i",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:1])

    def function(x, kernel):
        return ops.convolve(x, kernel, 2, padding=1)

    specs = (P("i"), P()) if split == "images" else (P(), P("i"))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P("i"))
    with forms():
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
