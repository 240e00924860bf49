"""What single families must do beyond the promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import create_model
from shiftjax.layers import GridPolicy
from tests.support import arrays, promises


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "shares"), [(0, [1, 1]), (1, [1, 0.75]), (2, [0.5, 1])])
def test_vit_attends_less_to_patches_over_the_border(offset, shares):
    """Each pixel holds its column, so the criterion can ask for an offset. 2 becomes -2."""
    images = jnp.broadcast_to(jnp.arange(8.0)[:, None], (1, 4, 8, 1))
    model = create_model("vit_b16", width=8, depths=(1,), num_heads=(1,), patch=4, image_size=4)
    variables = arrays.random_variables(model, images)
    variables["params"]["tokenizer"]["kernel"] = jnp.zeros((4, 4, 1, 8)).at[0, 0, 0, 0].set(1)
    policy = GridPolicy.fixed(adaptive_tokens=True, criterion=lambda x: -abs(x[0, 0, 0] - offset))
    logits, biases = promises.with_attention_biases(model.clone(policy=policy), variables, images)
    np.testing.assert_allclose(np.exp(biases).ravel(), np.array([1, *shares]) ** 3, rtol=1e-5)
    assert np.allclose(logits, model.apply(variables, images), atol=1e-5) == (offset == 0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", ["swinv2_micro", "a_swinv2_micro"])
def test_swinv2_stays_finite(name, dtype):
    """On a black image, with padded windows, a last map of 1×1, and with or without biases."""
    model = create_model(name, dtype=dtype, window=3, depths=(2, 1, 1), num_classes=10)
    images = jnp.stack([jnp.zeros((16, 16, 1)), arrays.noise(16, 16, 1)])
    drawn = arrays.random_variables(model, images)
    unbiased = jax.tree.map_with_path(lambda path, x: x * ("bias" not in path[-1].key), drawn)

    def loss(variables, images):
        logits, levels = model.apply(variables, images, method=promises.logits_and_levels)
        assert levels[-1].tokens.shape[1:3] == (1, 1)
        return jnp.sum(jax.nn.log_softmax(logits)[:, 0])

    gradients = jax.jit(jax.value_and_grad(loss, (0, 1)))
    for variables in (drawn, unbiased):
        assert all(
            np.isfinite(np.float32(x)).all() for x in jax.tree.leaves(gradients(variables, images))
        )
