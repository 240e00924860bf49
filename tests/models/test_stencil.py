"""The U-Net's path that keeps every cell."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

from shiftjax import testing
from shiftjax.models.stencil import Stencil
from tests.support import arrays


def stencil_for(x, boundary="circular"):
    layer = Stencil(8, 2, boundary, nn.initializers.normal(1.0))
    return functools.partial(jax.jit(layer.apply), arrays.random_variables(layer, x))


def test_it_wraps_along_circular_axes_alone():
    x, boundary = arrays.noise(1, 6, 7, 8, 2), ("circular", "open", "circular")
    function = stencil_for(x, boundary)
    testing.assert_shift_equivariant(function, x, boundary=boundary)
    with pytest.raises(AssertionError, match="Not shift-equivariant"):
        testing.assert_shift_equivariant(function, x, shifts=[(0, 1, 0)])
    moved = np.asarray(function(x.at[0, 0, 0, 0].add(1)) != function(x)).any(-1)[0]
    reached = [np.unique(places).tolist() for places in moved.nonzero()]
    assert reached == [[0, 1, 2, 4, 5], [0, 1, 2], [0, 1, 2, 6, 7]]


@pytest.mark.slow
def test_chequered_error_does_not_reach_the_differences():
    x = np.asarray(arrays.noise(1, 4, 6, 8, 2))
    layer = Stencil(8, 2, "circular", nn.initializers.normal(1.0))
    variables = jax.tree.map(np.array, arrays.random_variables(layer, x))
    variables["params"]["expand"]["kernel"][:4] = 0  # which read the cell itself
    rows, function = np.arange(6)[:, None, None], functools.partial(layer.apply, variables)
    np.testing.assert_allclose(function(x + (-1.0) ** rows), function(x), atol=1e-5)
    assert not np.allclose(function(x + rows % 3), function(x), atol=1e-2)
