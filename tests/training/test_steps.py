"""The train step's accumulation and averaging, against what they stand for."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from shiftjax.training.steps import TrainState, train_step
from tests.support.arrays import noise

BATCH = {"image": noise(12, 5), "label": noise(12, 3, seed=1)}
SGD = optax.sgd(0.1)


class Probe(nn.Module):
    dropout: float = 0.0
    normalises: bool = False

    @nn.compact
    def __call__(self, x):
        if self.normalises:
            x = nn.BatchNorm(use_running_average=False, momentum=0.5)(x)
        return nn.Dense(3)(nn.Dropout(self.dropout, deterministic=False)(x))


def objective(model, batch):
    return jnp.mean((model(batch["image"]) - batch["label"]) ** 2), {}


def stepped(model, steps=(1,), batch=BATCH, **options):
    """The states before and after each step, and the last one's figures."""
    key = jax.random.key(0)
    states = [TrainState.start(model.init(key, batch["image"]), SGD, "ema_decay" in options)]
    step = functools.partial(train_step, model=model, objective=objective, optimizer=SGD, **options)
    for number in steps:
        state, metrics = jax.jit(step)(states[-1], batch, key, number)
        states.append(state)
    return states, metrics


def test_microbatches_add_up_to_the_whole_batch():
    whole, parts = (stepped(Probe(), microbatches=count) for count in (1, 3))
    chex.assert_trees_all_close(parts, whole, atol=1e-6)
    assert whole[1]["gradient_norm"] > 0.1


@pytest.mark.parametrize(
    ("dropout", "augment"),
    [(0.5, None), (0.0, lambda key, x: {**x, "image": jax.random.permutation(key, x["image"])})],
    ids=["dropout", "augmentation"],
)
def test_each_step_has_its_own_randomness(dropout, augment):
    first, again, other = (
        stepped(Probe(dropout), steps=[n], augment=augment)[1]["loss"] for n in (1, 1, 2)
    )
    assert first == again != other


def test_each_microbatch_has_its_own_dropout():
    twins = {key: jnp.repeat(x, 2, axis=0) for key, x in BATCH.items()}
    losses = [
        stepped(
            Probe(0.5), batch=jax.tree.map(lambda x, n=n: x.at[n::2].set(0), twins), microbatches=2
        )[1]["loss"]
        for n in (0, 1)
    ]
    assert abs(losses[0] - losses[1]) > 1e-3


def test_statistics_pass_through_the_microbatches_in_turn():
    states, _ = stepped(Probe(normalises=True), microbatches=2)
    first, second = (BATCH["image"][n::2].mean(axis=0) for n in (0, 1))
    mean = states[1].variables["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(mean, first / 4 + second / 2, atol=1e-6)


@pytest.mark.parametrize(("step", "share"), [(1, 9 / 11), (80, 0.1), (10**4, 0.05)])
def test_average_warms_up_to_its_decay_and_covers_the_statistics(step, share):
    (before, after), _ = stepped(Probe(normalises=True), steps=[step], ema_decay=0.95)
    expected = jax.tree.map(lambda a, b: a + share * (b - a), before.variables, after.variables)
    chex.assert_trees_all_close(after.evaluated, expected, atol=1e-6)
    assert set(expected) == {"params", "batch_stats"}
