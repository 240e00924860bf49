"""Learned upsampling, and the layers on signals of one dimension."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import layers, ops, testing
from shiftjax.errors import UsageError
from tests.support import arrays


@pytest.mark.parametrize(
    ("boundary", "size", "stride", "patch", "padding"),
    arrays.first_rows_quick(
        [
            (("open", "circular"), (12, 16), (4, 4), (8, 8), (2, 2)),
            ("circular", (7, 9), (2, 2), (2, 2), (0, 0)),
            ("circular", (1, 12), (1, 4), (1, 8), (0, 2)),
            ("circular", (6, 10), (2, 4), (6, 8), (2, 3)),
            ("open", (9, 8), (2, 2), (4, 2), (1, 0)),
        ],
        count=2,
    ),
    ids=str,
)
@pytest.mark.parametrize("offset", [None, [[0, 1], [1, 0]]], ids=["fixed", "chosen"])
def test_layer_is_the_transpose_of_the_strided_convolution(
    boundary, size, stride, patch, padding, offset
):
    x, kernel = arrays.noise(2, *size, 3), arrays.noise(*patch, 3, 5, seed=1)
    offset = None if offset is None else jnp.array(offset)
    tokens, transpose = jax.vjp(
        lambda x: ops.convolve(x, kernel, stride, offset, padding=padding, boundary=boundary), x
    )
    layer = layers.PatchExpanding(3, stride, patch, padding, layers.GridPolicy(boundary=boundary))
    params = {"kernel": kernel.reshape(-1, 5).T, "bias": jnp.zeros(3)}
    actual = jax.jit(lambda y: layer.apply({"params": params}, y, offset, size))(tokens)
    np.testing.assert_allclose(actual, transpose(tokens)[0], atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "size", "message"),
    [({"patch": 3}, None, "multiple of stride"), ({}, 12, "do not come from")],
)
def test_mistakes_are_named(options, size, message):
    with pytest.raises(UsageError, match=message):
        layers.PatchExpanding(3, **options).init(
            jax.random.key(0), jnp.ones((1, 4, 4, 2)), None, size
        )


class SignalNetwork(nn.Module):
    forgets: bool

    @nn.compact
    def __call__(self, x):
        x, first = layers.Tokenizer(8, (1, 4), stride=(1, 2), padding=(0, 1))(x)
        x += layers.WindowAttention(2, (1, 4))(x)
        x, second = layers.StridedConv(8, (1, 3), (1, 2), (0, 1))(x)
        x, third = layers.PatchMerging(8, (1, 2))(x)
        for offset in (third, None if self.forgets else second):
            x = layers.PatchExpanding(8, (1, 2))(x, offset)
        return layers.PatchExpanding(2, (1, 2), (1, 4), (0, 1))(x, first)


@pytest.mark.parametrize("forgets", arrays.first_quick([False, True]))
def test_signals_move_through_the_layers_unless_an_offset_is_forgotten(forgets):
    network, signals = SignalNetwork(forgets), arrays.noise(3, 1, 64, 2)
    variables = arrays.random_variables(network, signals)
    function = jax.jit(lambda x: network.apply(variables, x))
    if not forgets:
        testing.assert_shift_equivariant(function, signals)
        return
    with pytest.raises(AssertionError, match="Not shift-equivariant"):
        testing.assert_shift_equivariant(function, signals)
    assert testing.find_breaking_module(network, variables, signals) is not None
