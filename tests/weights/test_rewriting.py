"""The rewriting for ONNX changes no result. The converter itself is tested with the commands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import ops
from shiftjax.ops.seams import select_seam
from shiftjax.weights.deployment.rewriting import rewritten
from tests.support import arrays

WORDS = np.array([[0, 1, 2**31 - 1, 2**31], [2**32 - 1, 2**31 + 5, 7, 2**32 - 2]], np.uint32)
IMAGES = np.asarray(arrays.noise(1, 8, 6, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.max(axis=1), WORDS),
        (lambda x: x.argmax(axis=1), WORDS),
        (lambda x: x.sum(axis=1, dtype=jnp.uint32), WORDS),
        (lambda x: x >> 3, WORDS.view(np.int32)),
        (lambda x: x << 3, WORDS.view(np.int32)),
        (lambda x: jnp.where(x[0], x[1], ~x[0]), WORDS > 5),
        (lambda x: jnp.einsum("ki,jk->ij", x, x[:, :2]), np.float32(WORDS % 9)),
        (lambda x: ops.anchor(x)[0], IMAGES),
        (select_seam, IMAGES),
        (lambda x: ops.low_pass(jnp.round(x)), IMAGES),
    ],
)
def test_result_is_the_same_without_what_the_converter_lacks(function, x):
    plain = jax.jit(rewritten(function, x))
    np.testing.assert_array_equal(plain(x), jax.jit(function)(x), strict=True)
    for equation in plain.trace(x).jaxpr.eqns:
        name, dtypes = equation.primitive.name, {y.aval.dtype.name for y in equation.invars}
        assert name not in ("cond", "platform_index", "custom_linear_solve", "remat2")
        assert not (name.startswith(("reduce_", "argmax")) and "uint32" in dtypes)
        assert not (name.startswith("shift_") and "int32" in dtypes)
