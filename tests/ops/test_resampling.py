"""Upsampling and pooling, against loops written from their definitions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftjax import layers, ops
from shiftjax.errors import UsageError
from shiftjax.models.upernet import PyramidPooling
from shiftjax.ops.resampling import pool_to_bins
from tests.support import arrays


def pairs(values):
    return st.tuples(values, values)


def upsampled_by_loop(x, factor, offset, size, boundary):
    for axis in (0, 1):
        count, period = x.shape[axis], x.shape[axis] * factor[axis]
        places = offset[axis] + factor[axis] * np.arange(count) + (factor[axis] - 1) / 2
        wraps = {"period": period} if boundary[axis] == "circular" else {}

        def along(line, places=places, length=size[axis], wraps=wraps):
            return np.interp(np.arange(length), places, line, **wraps)

        x = np.apply_along_axis(along, axis, x)
    return x


@given(
    extent=pairs(st.integers(1, 5)),
    factor=pairs(st.integers(1, 4)),
    offsets=pairs(pairs(st.integers(-9, 9))),
    cropped=pairs(st.integers(0, 3)),
    boundary=pairs(st.sampled_from(["circular", "open"])),
)
def test_upsample_matches_numpy(extent, factor, offsets, cropped, boundary):
    x = arrays.noise(2, *extent, 2)
    size = tuple(max(n * f - less, 1) for n, f, less in zip(extent, factor, cropped, strict=True))
    actual = jax.jit(lambda x, y: ops.upsample(x, factor, y, size=size, boundary=boundary))(
        x, jnp.array(offsets)
    )
    for example, offset, result in zip(np.asarray(x), offsets, actual, strict=True):
        expected = upsampled_by_loop(example, factor, offset, size, boundary)
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_upsample_with_a_fractional_factor_is_an_ordinary_resize():
    x = arrays.noise(1, 4, 6, 2)
    expected = jax.image.resize(x, (1, 7, 15, 2), "linear")
    np.testing.assert_allclose(ops.upsample(x, (7 / 4, 2.5), boundary="open"), expected, atol=1e-5)


def test_values_of_a_centred_convolution_return_to_their_own_pixels():
    x = arrays.noise(1, 3, 3, 1)
    pixels = ops.upsample(x, 4, jnp.array([[1, 2]]), centre=0)
    np.testing.assert_allclose(pixels[:, 1::4, 2::4], x)


@pytest.mark.parametrize("uses_offset", [True, False], ids=["with_offset", "control"])
def test_upsampling_makes_a_strided_layer_equivariant(uses_offset):
    tokenizer, images = layers.Tokenizer(4, patch=3), arrays.noise(8, 12, 9, 1)
    variables = arrays.random_variables(tokenizer, images)

    @jax.jit
    def there_and_back(images):
        (tokens, offset), margins = arrays.with_margin(tokenizer)(variables, images)
        return [ops.upsample(tokens, 3, offset if uses_offset else None)], margins

    errors = arrays.shift_errors(there_and_back, images, arrays.every_shift(3, 3))
    assert errors.max() < arrays.TOLERANCE if uses_offset else errors.min() > arrays.CLEAR_FAILURE


def test_gradient_of_upsampling_has_no_scatter():
    gradient = jax.grad(lambda x, offset: jnp.sum(ops.upsample(x, 2, offset) ** 2))
    assert "scatter" not in str(
        jax.make_jaxpr(gradient)(jnp.ones((2, 3, 3, 1)), jnp.eye(2, dtype=int))
    )


@pytest.mark.parametrize(("factor", "message"), [(1.5, "must be whole"), (0, "positive")])
def test_bad_factor_is_refused(factor, message):
    with pytest.raises(UsageError, match=message):
        ops.upsample(jnp.ones((1, 2, 2, 1)), factor)


@given(extent=pairs(st.integers(1, 17)), bins=st.integers(1, 6))
def test_bins_are_those_of_adaptive_pooling(extent, bins):
    x = arrays.noise(1, *extent, 2)
    pooled = np.asarray(jax.jit(pool_to_bins, static_argnums=1)(x, bins))
    for i, j in np.ndindex(bins, bins):
        rows, columns = (
            slice(math.floor(k * n / bins), math.ceil((k + 1) * n / bins))
            for k, n in zip((i, j), extent, strict=True)
        )
        expected = np.asarray(x)[0, rows, columns].mean(axis=(0, 1))
        np.testing.assert_allclose(pooled[0, i, j], expected, atol=1e-5)


@pytest.mark.parametrize("adaptive", [True, False], ids=["adaptive", "control"])
def test_pyramid_pooling_is_equivariant(adaptive):
    policy, x = layers.GridPolicy(adaptive_windows=adaptive), arrays.noise(4, 16, 7, 4)
    pooling = PyramidPooling(8, (1, 2, 3, 6), policy, jnp.float32)
    variables = arrays.random_variables(pooling, x)
    apply = arrays.with_margin(pooling, lambda module, x: [module(x)])
    errors = arrays.shift_errors(
        jax.jit(lambda x: apply(variables, x)), x, arrays.every_shift(16, 7)
    )
    assert errors.max() < arrays.TOLERANCE if adaptive else errors.min() > arrays.CLEAR_FAILURE
