"""The comparison on APEBench: its score, and its page."""

import json

import jax
import numpy as np
import pdequinox
import pytest

from experiments.apebench import convolving, measure, plan, tables

RECORDED = json.loads(tables.RECORDED.read_text())


def test_score_sums_channels_and_is_the_geometric_mean_of_the_first_100_steps():
    wave = np.sin(np.linspace(0, 2 * np.pi, 8, endpoint=False))[:, None] * [1, 50]
    truth = np.broadcast_to(wave, (2, 201, 1, 8, 2))
    errors = np.repeat([0.01, 0.04, 0.5], [50, 50, 100])[:, None, None, None]
    factors = np.reshape([1, 4], (2, 1, 1, 1, 1))
    found = measure.judged(truth[:, 1:] * (1 + factors * errors), truth)
    assert found["score"] == pytest.approx(2 * 2.5 * 0.02)  # channels, mean factor, √(0.01 · 0.04)
    assert (found["worst"], found["wrong"], found["drift"]) == pytest.approx((2, 1, 0))
    assert measure.judged(truth[:, 1:] + wave.std(0) / 10, truth)["drift"] == pytest.approx(0.1)


def test_rollout_that_ends_in_nan_counts_as_wrong():
    truth = np.random.default_rng(0).normal(size=(3, 5, 1, 8, 1))
    forecasts = 1.1 * truth[:, 1:]
    forecasts[0, -1] = np.nan
    found = measure.judged(forecasts, truth)
    assert (found["score"], found["wrong"]) == (np.inf, 1)


@pytest.mark.slow
@pytest.mark.parametrize("space", [(8,), (8, 12), (4, 8, 6)])
def test_rivals_compute_the_same_with_products_as_with_convolutions(space):
    key = jax.random.key(0)
    network = pdequinox.arch.ClassicUNet(len(space), 2, 2, hidden_channels=3, num_levels=1, key=key)
    x = jax.random.normal(key, (3, 2, *space))

    def traced():
        gradient = jax.jit(jax.grad(lambda x: (jax.vmap(network)(x) ** 2).sum()))
        return gradient(x), "conv_general" in str(gradient.trace(x).jaxpr)

    usual, convolves = traced()
    assert convolves
    with convolving.as_products():
        found, convolves = traced()
    assert not convolves
    np.testing.assert_allclose(found, usual, atol=1e-4 * abs(usual).max())


def test_page_has_the_tables_of_the_planned_runs():
    page = tables.PAGE.read_text("utf-8")
    assert all(table in page for table in tables.render(RECORDED).values())
    for name, jobs in RECORDED.items():
        size = plan.SCENARIOS[name].size
        planned = plan.our_jobs(name, size) | plan.rival_jobs(name, size, jobs["paces"]["found"])
        planned["paces"] = plan.timing_job(plan.timed_on(name), size)
        recorded = {job: x["settings"] for job, x in jobs.items()}
        assert recorded == {job: settings for job, (_, settings) in planned.items()}


def test_apebench_agrees_with_the_recorded_scores_of_its_own_runs():
    runs = [x["found"] for jobs in RECORDED.values() for x in jobs.values()]
    pairs = [(x["score"], x["score_by_apebench"]) for x in runs if "score_by_apebench" in x]
    ours, theirs = zip(*pairs, strict=True)
    assert ours == pytest.approx(theirs, rel=1e-4)
