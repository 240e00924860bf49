"""What the device does to a batch: erasing, Mixup and CutMix."""

import functools
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from shiftjax.data.augment import mixing

KEY = jax.random.key(0)


@functools.cache
def mixed(mixup, cutmix):
    """Many draws for four flat images whose value is their class, as `(draws, batch, ...)`."""
    images = np.broadcast_to(np.arange(4.0).reshape(4, 1, 1, 1), (4, 12, 20, 1))
    mix = functools.partial(mixing.mix, mixup=mixup, cutmix=cutmix)
    draws = jax.vmap(mix, (0, None, None))(jax.random.split(KEY, 2000), images, np.eye(4))
    return jax.device_get(draws)


def sides(masks):
    """The heights and widths of masks that must be boxes."""
    rows, columns = masks.any(axis=2), masks.any(axis=1)
    np.testing.assert_array_equal(masks, rows[:, :, None] & columns[:, None])
    return rows.sum(axis=1), columns.sum(axis=1)


def test_erasing_fills_one_box_of_some_images_with_noise():
    erased = np.asarray(mixing.erase(KEY, np.full((2000, 32, 40, 2), 9, np.float32), 0.25))
    masks = erased[..., 0] != 9
    masks = masks[masks.any(axis=(1, 2))]
    assert len(masks) == pytest.approx(500, abs=60)
    height, width = sides(masks)
    shares = np.quantile(masks.mean(axis=(1, 2)), [0, 0.5, 1])
    np.testing.assert_allclose(shares, [0.02, 0.17, 0.333], atol=0.02)
    assert height.max() < 32
    np.testing.assert_allclose(np.quantile(height / width, [0.1, 0.9]), [0.38, 2.5], rtol=0.15)
    assert masks.any(axis=0)[[0, -1]].any(axis=1).all()
    noise = erased[erased[..., 0] != 9]
    np.testing.assert_allclose(noise.T @ noise / len(noise), np.eye(2), atol=0.03)


@pytest.mark.parametrize("alphas", [(0.8, 0.0), (0.0, 1.0), (0.2, 1.0)])
def test_targets_are_the_shares_of_the_image_and_of_its_neighbour(alphas):
    images, targets = mixed(*alphas)
    np.testing.assert_allclose(images.mean(axis=(2, 3, 4)), targets @ np.arange(4), atol=1e-4)
    share = targets[:, :1, :1]
    expected = share * np.eye(4) + (1 - share) * np.eye(4)[[1, 0, 3, 2]]
    np.testing.assert_allclose(targets, expected, atol=1e-6)


def test_mixup_blends_by_a_beta_share():
    images, targets = mixed(0.8, 0.0)
    assert np.ptp(images, axis=(2, 3)).max() == 0
    assert targets[:, 0, 0].var() == pytest.approx(1 / (4 * (2 * 0.8 + 1)), rel=0.06)


def test_cutmix_pastes_a_box_that_the_edges_clip():
    first = mixed(0.0, 1.0)[0][:, 0, ..., 0]
    assert np.unique(first).tolist() == [0, 1]
    height, width = sides(first == 1)
    # A side is √U of the image's, about a uniform centre. On average 2/3 - 1/8 of it is left.
    assert height.mean() / 12 == pytest.approx(13 / 24, abs=0.04)
    assert width.mean() / 20 == pytest.approx(13 / 24, abs=0.04)


def test_both_take_turns_each_with_its_own_alpha():
    images, targets = mixed(0.2, 1.0)
    blends = np.ptp(images[:, 0], axis=(1, 2, 3)) == 0
    assert blends.mean() == pytest.approx(0.5, abs=0.04)
    assert targets[blends, 0, 0].var() == pytest.approx(1 / (4 * (2 * 0.2 + 1)), rel=0.08)


def test_odd_one_out_stays_as_it_is():
    images = np.arange(3.0).reshape(3, 1, 1, 1)
    images, targets = mixing.mix(KEY, images, np.eye(3), mixup=9.0, cutmix=0.0)
    np.testing.assert_allclose(images.ravel(), targets @ np.arange(3), atol=1e-6)
    np.testing.assert_array_equal(targets > 0, [[1, 1, 0], [1, 1, 0], [0, 0, 1]])


def test_zero_turns_each_off():
    images, targets = np.arange(8, dtype=np.float32).reshape(2, 2, 2, 1), np.eye(2)
    unmixed = mixing.mix(KEY, mixing.erase(KEY, images, 0.0), targets, mixup=0.0, cutmix=0.0)
    np.testing.assert_equal(jax.device_get(unmixed), (images, targets))


SHARDED = """
import re, jax, numpy as np
from shiftjax.data.augment.mixing import erase, mix

@jax.jit
def augment(key, images, targets):
    return mix(key, erase(key, images, 0.5), targets, mixup=0.8, cutmix=1.0)

batch = np.random.default_rng(0).random((8, 16, 16, 3), np.float32), np.eye(8, dtype=np.float32)
mesh = jax.sharding.Mesh(np.array(jax.devices()), "data")
sharded = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("data")))
for key in jax.random.split(jax.random.key(0), 6):
    for actual, expected in zip(augment(key, *sharded), augment(key, *batch)):
        assert actual.sharding.shard_shape(actual.shape)[0] == 2
        np.testing.assert_allclose(actual, expected, atol=1e-6)
program = augment.lower(key, *sharded).compile().as_text()
assert not re.search("collective-|all-gather|all-reduce|all-to-all", program)
"""


@pytest.mark.slow
def test_sharding_changes_nothing_and_moves_nothing():
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True)
