"""Feeding a function its own output."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import rollout
from shiftjax.errors import UsageError


def test_history_moves_on_and_constants_stay():
    def step(x):
        return x[..., :1] + 2 * x[..., 1:2] + x[..., 2:]

    start = jnp.broadcast_to(jnp.array([1.0, 3]).reshape(1, 2, 1, 1, 1), (2, 2, 4, 4, 1))
    frames = jax.jit(lambda x: rollout(step, x, 3, constants=jnp.full((1, 4, 4, 1), 10)))(start)
    assert frames[1, :, 2, 2, 0].tolist() == [17, 47, 121]


def test_gradient_passes_through_every_step():
    gradient = jax.grad(lambda a: rollout(lambda x: a * x, jnp.ones((1, 1, 1, 1)), 4)[0, -1].sum())
    assert gradient(2.0) == 32


def test_gaps_stay_where_they_are():
    start = np.ones((1, 4, 4, 1))
    start[0, 1, 2] = np.nan
    assert (np.isnan(rollout(jnp.ones_like, start, 2)) == np.isnan(start[:, None])).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "constant fields as constants"), ({"constants": jnp.ones((4, 4))}, "Expected constants")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        rollout(lambda x: x[..., :1], jnp.ones((1, 4, 4, 2)), 2, **options)
