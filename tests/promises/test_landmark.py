"""One choice of pixel, from which fixed grids follow the content."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import cbook
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import shiftjax
from shiftjax import layers, ops, testing
from shiftjax.cli import main
from shiftjax.errors import UsageError
from shiftjax.layers.policy import CHOOSERS
from shiftjax.training.config_files import load_config
from tests.support.arrays import ROUNDING, noise, patterns, random_variables, scenes

SIZES = {"depths": (1, 1), "num_heads": (1, 2), "num_classes": 3}


def tiny(name, images, **options):
    widths = {"widths": (8, 16)} if "cvt" in name else {"width": 8}
    model = shiftjax.create_model(name, **SIZES, **widths, **options)
    return model, random_variables(model, images)


def test_landmark_is_the_pixel_least_like_its_neighbours():
    images = noise(4, 7, 10, 3)
    for image, offset in zip(np.asarray(images), ops.select_landmark(images).offset, strict=True):
        scores = np.zeros((7, 10))
        for i, j in np.ndindex(7, 10):
            around = image[[i - 1, (i + 1) % 7, i, i], [j, j, j - 1, (j + 1) % 10]]
            scores[i, j] = 1 / np.sum(1 / (np.sum((around - image[i, j]) ** 2, axis=1) + 1e-3))
        assert np.roll(scores, -offset, (0, 1))[3, 5] == scores.max()


def test_two_crops_of_a_photo_share_their_landmark_more_often_than_their_peak():
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as photo:
        pixels = np.asarray(photo.reduce(3), np.float32) / 64 - 2
    parts = sliding_window_view(pixels, (36, 36, 3))[::10, ::10]
    photos = jnp.asarray(parts.reshape(-1, 36, 36, 3))
    crops, kernel = (photos[:, :32, :32], photos[:, 1:33, 2:34]), noise(4, 4, 3, 8)

    def agreement(select):
        first, second = (np.asarray(select(crop).offset) for crop in crops)
        return np.mean(((first - second - np.array([[1, 2]])) % 4 == 0).all(axis=1))

    peak = agreement(functools.partial(ops.select_patch_offset, kernel=kernel))
    assert agreement(ops.select_landmark) > 1.5 * peak


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["circular", ("open", "circular")])
@pytest.mark.parametrize("family", ["swin", "swinv2", "cvt", "mvitv2"])
def test_masks_follow_the_image_without_the_anchor_and_not_without_the_landmark(family, boundary):
    images, name = scenes(8, 24, 20), f"a_{family}_micro_upernet"
    model, variables = tiny(name, images, landmark=True, anchor=False, boundary=boundary)
    apply = jax.jit(functools.partial(model.apply, variables, mutable="intermediates"))
    assert layers.smallest_margin(apply(images)[1]).min() > ROUNDING
    testing.assert_shift_equivariant(lambda x: apply(x)[0], images, boundary=boundary)

    fixed, _ = tiny(name, images, boundary=boundary, **dict.fromkeys(CHOOSERS, False))
    with pytest.raises(AssertionError):
        testing.assert_shift_equivariant(
            jax.jit(functools.partial(fixed.apply, variables)), images, boundary=boundary
        )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_anchor_keeps_every_bit_where_landmarks_tie(dtype):
    images = jnp.asarray(patterns(32, 32))
    assert (ops.select_landmark(images).margin == 0).any()
    model, variables = tiny("a_swin_micro", images, landmark=True, dtype=dtype)
    testing.assert_shift_invariant(
        jax.jit(functools.partial(model.apply, variables)), images, rtol=0
    )


@pytest.mark.slow
def test_landmark_is_saved_and_takes_the_place_of_the_layers_choices(finished_run, tmp_path):
    def choices(source, **options):
        policy = shiftjax.load(source, **options)[0].policy
        return policy.landmark, {getattr(policy, key) for key in CHOOSERS}, policy.anchored

    assert main(["export", str(finished_run), str(tmp_path), "--model.landmark=True"]) == 0
    assert choices(tmp_path) == choices(tmp_path, adaptive=True) == (True, {False}, True)
    assert choices(tmp_path, landmark=False) == choices(finished_run) == (False, {True}, True)
    assert choices(tmp_path, adaptive=False) == (False, {False}, False)


def test_config_gives_it_to_adaptive_models_only():
    assert load_config("cifar_micro").model.landmark
    assert not load_config("cifar_micro", {"model.name": "swin_micro"}).model.landmark
    assert not load_config("cifar_micro", {"model.criterion": "l2"}).model.landmark


def test_landmark_needs_a_circular_axis():
    with pytest.raises(UsageError, match="landmark=True needs a circular axis"):
        shiftjax.create_model("swin_micro", landmark=True)
