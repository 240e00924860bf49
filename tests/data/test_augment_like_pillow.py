"""Each augmentation on the devices, beside Pillow's with the same parameters.

Tolerances are in levels of 255.
"""

import functools
import itertools

import jax
import numpy as np
import pytest
from PIL import Image

from shiftjax.data.augment import colours, geometry, rand_augment
from shiftjax.data.augment.rand_augment import NOTHING, OPERATIONS
from shiftjax.images import cut
from shiftjax.preprocessing import Preprocessing
from shiftjax.preprocessing.images import normalised
from tests.reference import pillow
from tests.support.arrays import first_rows_quick

# The images are smaller than the array that they travel in, whose rest must not count.
SIZE, CANVAS = (37, 45), (40, 48)
LEVELS = (0.93, -0.87, 0.31, -1.0)
MAPS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
INTERPOLATING = MAPS[:3]
EXACT = {"equalize", "invert", "posterize", "solarize", "solarize_add", *MAPS[3:]}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def photo(channels):
    """Smooth, and with levels that neither fill the range nor are evenly spread."""
    image = Image.fromarray(noise(4, 5, 3) // 2 + 40).resize(SIZE[::-1], Image.Resampling.BICUBIC)
    return np.asarray(image)[..., :channels]


@functools.cache
def compiled(fill, interpolation):
    return jax.jit(functools.partial(rand_augment.apply, fill=fill, interpolation=interpolation))


def differences(pixels, cases, interpolation="bicubic"):
    """Takes a list of `(name, level)` for each case, to how far each value is from Pillow's."""
    fill, count = (9, 130, 250)[: pixels.shape[2]], len(cases)
    images = noise(count, *CANVAS, pixels.shape[2], seed=1)
    images[:, : SIZE[0], : SIZE[1]] = pixels
    draws = {"operations": np.full((count, 2), NOTHING), "levels": np.zeros((count, 2), np.float32)}
    for i, steps in enumerate(cases):
        for j, (name, level) in enumerate(steps, i % (3 - len(steps))):  # alone, in either layer
            draws["operations"][i, j], draws["levels"][i, j] = OPERATIONS.index(name), level
    actual = compiled(fill, interpolation)(images, draws, np.array([SIZE] * count))
    expected = [pillow.rand_augment(pixels, steps, fill, interpolation) for steps in cases]
    return np.abs(np.asarray(actual, int)[:, : SIZE[0], : SIZE[1]] - expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channels", "interpolation"),
    first_rows_quick([(3, "bicubic"), (1, "bilinear"), (3, "nearest")]),
)
def test_each_operation_is_within_one_level(channels, interpolation):
    cases = [[step] for step in itertools.product(OPERATIONS, LEVELS)]
    for pixels in (
        photo(channels),
        noise(*SIZE, channels) // 2 + 9,
        np.full_like(photo(channels), 77),
    ):
        for [(name, level)], error in zip(
            cases, differences(pixels, cases, interpolation), strict=True
        ):
            # Where a sample falls on the line between two pixels, rounding chooses one of them.
            share = 0.995 if name in INTERPOLATING else 1
            assert np.mean(error <= (name not in EXACT)) >= share, (name, level)


def test_each_operation_changes_the_photo_and_none_leaves_it_alone():
    pixels, fill = photo(3), (9, 130, 250)
    for name in OPERATIONS:
        assert (
            np.abs(pillow.rand_augment(pixels, [(name, 0.93)], fill) - pixels.astype(int)).max() > 1
        )
    assert not differences(pixels, [[]] * 4 * len(OPERATIONS)).any()


@pytest.mark.slow
def test_two_operations_are_applied_in_their_order():
    pairs = [*itertools.permutations(OPERATIONS, 2), *zip(OPERATIONS, OPERATIONS, strict=True)]
    pairs += pairs[:15]  # to a multiple of the batch that is already compiled
    for start in range(0, len(pairs), 60):
        cases = [[(first, 0.93), (second, -0.71)] for first, second in pairs[start : start + 60]]
        for case, error in zip(cases, differences(photo(3), cases), strict=True):
            (first, _), (second, _) = case
            # A second operation can stretch the first one's level, or put it over a threshold.
            # Two maps interpolate once here and twice in Pillow, which blurs the fill's edge.
            assert np.mean(error <= 4) > 0.9, case
            if first in EXACT and second in EXACT:
                assert not error.any(), case


def test_draw_has_two_operations_by_coin_around_the_magnitude():
    rng = np.random.default_rng(0)
    draws = [rand_augment.draw(rng, 9) for _ in range(4000)]
    operations, levels = (np.array([x[key] for x in draws]) for key in ("operations", "levels"))
    is_drawn = operations != NOTHING
    np.testing.assert_allclose(np.bincount(is_drawn.sum(1)) / 4000, [0.25, 0.5, 0.25], atol=0.03)
    np.testing.assert_allclose(np.bincount(operations[is_drawn]) / 4000, [1 / 15] * 15, atol=0.02)
    assert np.mean(np.sign(levels[is_drawn])) == pytest.approx(0, abs=0.05)
    quantiles = np.quantile(np.abs(levels[is_drawn]), [0.16, 0.5, 1])
    np.testing.assert_allclose(quantiles, [0.85, 0.9, 1], atol=0.005)


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_enlarging_a_box_is_within_one_level_and_exact_with_the_hosts_weights(interpolation):
    size, method, canvas = (50, 64), Image.Resampling[interpolation.upper()], noise(*CANVAS, 3)
    boxes = [(0, 0, 45, 37), (3, 5, 20, 30), (44, 36, 45, 37), (30, 0, 45, 9)]
    windows = [
        [(top * size[0], left * size[1]), (bottom - top, right - left), size, SIZE]
        for left, top, right, bottom in boxes
    ]
    images, windows = np.stack([canvas] * len(boxes)), np.array(windows, np.int32)
    pixels = canvas[: SIZE[0], : SIZE[1]]
    expected = np.array([Image.fromarray(pixels).resize(size[::-1], method, x) for x in boxes], int)

    taps = functools.partial(geometry.taps, size=size, interpolation=interpolation)
    on_device = jax.jit(lambda x, windows: geometry.enlarge(x, *taps(windows)))
    assert np.abs(on_device(images, windows) - expected).max() <= 1
    np.testing.assert_array_equal(jax.jit(geometry.enlarge)(images, *taps(windows)), expected)
    band = Image.fromarray(pixels[..., 0].astype(np.float32))
    np.testing.assert_allclose(
        on_device(images.astype(np.float32), windows)[..., 0],
        [np.asarray(band.resize(size[::-1], method, x)) for x in boxes],
        atol=1e-3,
    )


def test_labels_are_enlarged_to_pillows_nearest():
    mask, size = noise(*SIZE), (50, 64)
    windows = jax.numpy.array([[(0, 0), SIZE, size, SIZE]])
    actual = jax.jit(geometry.nearest, static_argnums=2)(mask[None, ..., None], windows, size)
    expected = Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST)
    np.testing.assert_array_equal(actual[0, ..., 0], expected)


def test_cut_shifts_fills_and_flips_exactly():
    canvas, corners = noise(*CANVAS, 3), np.array([[-3, 4], [30, -9], [99, 0], [0, 0]])
    options = {"extents": np.array([SIZE] * 4), "flips": np.arange(4) % 2 == 1, "fill": 7}
    actual = geometry.cut(np.stack([canvas] * 4), corners, (20, 50), **options)
    for part, corner, step in zip(actual, corners, [1, -1] * 2, strict=True):
        expected = cut(canvas[: SIZE[0], : SIZE[1]], corner, (20, 50), 7)
        np.testing.assert_array_equal(part, expected[:, ::step])


@pytest.mark.parametrize("raw", [None, "float"])
def test_normalising_gives_the_hosts_bits(raw, monkeypatch):
    colour = {"mean": (0.1, 0.5, 0.7), "std": (0.2, 0.3, 1.0), "raw": raw}
    settings = Preprocessing(image_size=8, enlarge=True, **colour)
    pixels = noise(2, 30, 30, 3).astype(np.float32 if raw else np.uint8)
    expected = normalised(pixels, settings)
    np.testing.assert_array_equal(
        jax.jit(lambda x: colours.normalise(x, settings))(pixels), expected
    )
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, tpu, default: tpu(x))
    np.testing.assert_allclose(colours.normalise(pixels, settings), expected, atol=1e-6)
