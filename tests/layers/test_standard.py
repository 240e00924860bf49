"""The ordinary parts of a transformer."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

from shiftjax.layers.standard import Mlp
from tests.support import arrays


def test_the_mlp_has_the_values_and_derivatives_of_the_exact_gelu():
    with jax.enable_x64():
        x = jnp.asarray(np.float64(arrays.noise(2, 3, 4)) * [1, 3, 10, 100])
        mlp = Mlp(jnp.float64, jax.nn.initializers.normal(1.0))
        variables = mlp.init(jax.random.key(0), x)
        expand, reduce = (variables["params"][name]["kernel"] for name in ("expand", "reduce"))
        expected = jax.nn.gelu(x @ expand, approximate=False) @ reduce
        np.testing.assert_allclose(mlp.apply(variables, x), expected, atol=1e-10)
        check_grads(jax.jit(lambda x: mlp.apply(variables, x)), (x,), order=2, eps=1e-6)
