"""The crop that the content chooses, and its certificate."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.ops import crops, select_crop
from tests.support.arrays import patterns, scenes

VIEW, SIZE = (64, 72), (48, 52)


def dots(*places):
    image = np.zeros((*VIEW, 1), np.float32)
    for row, column, height in places:
        image[row, column] = height
    return image


@functools.cache
def awkward_images():
    """Photo-like, flat, periodic and tied images, and rivals just outside the candidates."""
    rows, columns = np.indices(VIEW)
    lattices = [(rows % n == 3) & (columns % n == 5) for n in (9, 16, 23)]
    rivals = [dots((36, 46, 1), (row, 20, x)) for row in (10, 12, 13, 51, 53) for x in (1, 1.1)]
    grey = [*np.asarray(scenes(12, *VIEW))[..., :1], *patterns(*VIEW), *rivals]
    return np.stack([*grey, *(x[..., None] for x in lattices)]).astype(np.float32)


def moved(images, shift, border):
    """The views that start at `shift`, with `border` wherever the images have no pixels."""
    inside = np.zeros(VIEW, bool)
    inside[tuple(slice(max(-d, 0), n - max(d, 0)) for d, n in zip(shift, VIEW, strict=True))] = True
    return np.where(inside[None, ..., None], np.roll(images, np.negative(shift), (1, 2)), border)


def keeps_crop(images, shift, border):
    after = select_crop(moved(images, shift, border), SIZE).offset
    return (after + np.array([shift]) == select_crop(images, SIZE).offset).all(axis=1)


def test_point_is_the_largest_determinant_of_the_hessian():
    images = np.asarray(scenes(8, *VIEW))
    blurred = images.astype(np.float64).sum(axis=-1)
    for _ in range(3):
        blurred = ndimage.uniform_filter(blurred, (1, 7, 7))
    yy, xx = (ndimage.correlate1d(blurred, [1, -2, 1], axis) for axis in (1, 2))
    xy = np.gradient(np.gradient(blurred, axis=1), axis=2)
    scores = (yy * xx - xy**2)[:, 14:-14, 14:-14]
    point = crops.select_point(images, ring=4)[0]
    assert (scores[np.arange(8), *(point - 14).T] > 0.99 * scores.max(axis=(1, 2))).all()
    assert (select_crop(images, SIZE).offset == point % np.array([[16, 20]])).all()


@settings(max_examples=60)
@given(
    shift=st.tuples(st.integers(-4, 4), st.integers(-4, 4)),
    loudness=st.sampled_from([0, 1, 200, 1e30, np.nan]),
    grain=st.sampled_from([1, 4, 8]),
    seed=st.integers(0, 999),
)
def test_no_border_breaks_a_certificate(shift, loudness, grain, seed):
    blocks = np.random.default_rng(seed).choice([-1, 1], (1, *np.array(VIEW) // grain, 1))
    border = (loudness * blocks.repeat(grain, 1).repeat(grain, 2)).astype(np.float32)
    images = awkward_images()
    promised = select_crop(images, SIZE).radius >= np.abs(shift).max()
    assert promised.any()
    assert keeps_crop(images, shift, border)[promised].all()


def test_every_shift_up_to_the_radius_holds_and_one_more_can_fail():
    images = awkward_images()
    radius, first_failure = select_crop(images, SIZE).radius, np.full(len(images), 99)
    border = 200 * np.random.default_rng(0).choice([-1, 1], (1, *VIEW, 1)).astype(np.float32)
    for shift in itertools.product(range(-5, 6), repeat=2):
        failed = ~keeps_crop(images, shift, border)
        first_failure[failed] = np.minimum(first_failure[failed], np.abs(shift).max())
    assert (first_failure > radius).all()
    assert set(radius[first_failure == radius + 1]) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("others", "radius"),
    [
        ([], 4),
        ([(10, 20, 1.02)], 2),  # its flank wins too, three lines into the ring
        ([(11, 20, 1)], 2),  # a tie that comes first in reading order
        ([(52, 20, 1)], 4),  # and one that comes later
    ],
)
def test_rival_in_the_ring_limits_the_radius(others, radius):
    choice = select_crop(dots((36, 46, 1), *others)[None], SIZE)
    assert (choice.offset.tolist(), choice.radius.tolist()) == ([[4, 6]], [radius])


def test_choice_is_the_same_in_numpy_in_bfloat16_and_at_any_batch_size():
    images = np.concatenate([np.asarray(scenes(24, *VIEW)), awkward_images().repeat(3, -1)])
    select = jax.jit(functools.partial(select_crop, size=SIZE))
    expected = select_crop(images, SIZE)
    assert all(type(x) is np.ndarray and x.dtype == np.int32 for x in expected)
    alone = jax.tree.map(lambda *xs: np.concatenate(xs), *(select(x[None]) for x in images))
    for choice in (select(images), select(jnp.asarray(images, jnp.bfloat16)), alone):
        np.testing.assert_equal(tuple(map(np.asarray, choice)), tuple(expected))


def test_usual_scales_of_pixels_find_one_point():
    pixels = np.clip(128 + 40 * np.asarray(scenes(16, *VIEW)), 0, 255).astype(np.uint8)
    expected = select_crop(pixels, SIZE).offset
    for scaled in (pixels / 1.0, pixels / 255, (pixels - 128.0) / 58, 257 * pixels.astype("u2")):
        assert (select_crop(scaled, SIZE).offset == expected).all(axis=1).mean() > 0.8


def test_files_and_arrays_give_their_crop(tmp_path):
    scene = np.zeros((140, 160, 3), np.uint8) + np.arange(160, dtype=np.uint8)[None, :, None]
    scene[68:73, 83:88] = 255
    first, second = scene[:128, :144], scene[2:130, 3:147]
    Image.fromarray(second).save(tmp_path / "cut.png")
    chosen = shiftjax.choose_crop(first)
    assert (chosen.offset, chosen.radius) == ((70 % 16, 85 % 18), 4)
    np.testing.assert_array_equal(chosen.pixels, first[6:118, 13:139])
    for image in (tmp_path / "cut.png", Image.fromarray(second), second.astype(np.float32)):
        np.testing.assert_array_equal(shiftjax.choose_crop(image).pixels, chosen.pixels)
    assert shiftjax.choose_crop(first[..., 0], 100).pixels.shape == (100, 100)
    with pytest.raises(UsageError, match="channels last"):
        shiftjax.choose_crop(first.transpose(2, 0, 1))


@pytest.mark.parametrize(("zero", "unit"), [(280, 20), (0, 1e-6), (1e5, 3e3), (200, 0.3)])
def test_floats_in_units_of_their_own_get_their_blob(zero, unit, tmp_path):
    scene = np.full((128, 144), zero, np.float32)
    scene[68:73, 83:88] += unit
    scene[:20, :30] = np.nan
    marked = np.nan_to_num(scene, nan=-9999)
    tifffile.imwrite(tmp_path / "x.tif", marked, extratags=[(42113, "s", 0, "-9999")])
    for image, stored in [(scene, scene), (tmp_path / "x.tif", marked)]:
        chosen = shiftjax.choose_crop(image)
        assert (chosen.offset, chosen.radius) == ((70 % 16, 85 % 18), 0)
        np.testing.assert_array_equal(chosen.pixels.squeeze(), stored[6:118, 13:139])


@pytest.mark.parametrize(
    ("shape", "size", "message"),
    [
        ((1, 224, 224, 3), 224, "no margin to spend.*256×256"),
        ((1, 256, 200, 3), 224, "no margin to spend"),
        ((1, 3, 256, 256), 224, "Channels must come last"),
        ((1, 16, 16, 3), None, "too small"),
        ((1, 64, 64, 3), 0, "size must be"),
        ((64, 64, 3), None, "batch axis"),
    ],
)
def test_mistakes_name_their_remedy(shape, size, message):
    with pytest.raises(UsageError, match=message):
        select_crop(np.zeros(shape), size)
