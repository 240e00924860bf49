"""What the host does to an image: margins, reduced decoding, random crops and RandAugment."""

import dataclasses
import io

import numpy as np
import pytest
from PIL import Image

from shiftjax.data.augment import rand_augment
from shiftjax.data.augment.on_host import Augmentation
from shiftjax.data.augment.random_crop import RandomCrop
from shiftjax.data.classification import batches
from shiftjax.data.classification.batches import augmented_batches, evaluation_batches
from shiftjax.data.source import Source
from shiftjax.errors import UsageError
from shiftjax.images import read_image
from shiftjax.preprocessing import Preprocessing
from shiftjax.training.config import complete

GREY = Preprocessing(image_size=16, enlarge=True, mean=(0.2,), std=(0.5,))
BICUBIC = Image.Resampling.BICUBIC


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def source_of(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return Source([{"image": file.getvalue(), "label": 0}], ("a",), 3)


def augmented(pixels, count, preprocessing=GREY, **settings):
    options = {"batch_size": count, "seed": 0, "steps": range(1)}
    source, augmentation = source_of(pixels), Augmentation(**settings)
    return next(augmented_batches(source, preprocessing, augmentation, **options))["image"]


def crops(count, area=(0.08, 1.0)):
    rng = np.random.default_rng(0)
    return [RandomCrop.draw(rng, area) for _ in range(count)]


@pytest.mark.parametrize("shape", [(9, 7), (40, 23), (5, 61)])
@pytest.mark.parametrize(
    "changes",
    [{"enlarge": False}, {"crop_fraction": 0.8, "crop_rounding": "even"}, {"crop_fraction": 1.3}],
)
def test_margin_leaves_the_centre_alone(shape, changes):
    preprocess, image = dataclasses.replace(GREY, **changes), noise(*shape)
    assert preprocess(image, margin=3).shape == (22, 22, 1)
    np.testing.assert_array_equal(preprocess(image, margin=3)[3:-3, 3:-3], preprocess(image))
    np.testing.assert_array_equal(preprocess.centred(preprocess.fitted(image)), preprocess(image))


def test_margin_shows_the_surroundings_and_then_the_background():
    image = noise(20, 40)  # already at the scale of this crop fraction
    expected = np.pad((image[:, 7:33] / 255 - 0.2) / 0.5, ((3, 3), (0, 0)))
    framed = dataclasses.replace(GREY, crop_fraction=0.8)(image, margin=5)
    np.testing.assert_allclose(framed[..., 0], expected, atol=1e-6)


def test_large_photo_is_reduced_while_decoding_and_looks_the_same(monkeypatch):
    pixels = np.asarray(Image.fromarray(noise(12, 16)).resize((640, 480), BICUBIC))
    source, heights = source_of(pixels, "JPEG"), []

    def noting(*arguments, **options):
        image = read_image(*arguments, **options)
        heights.append(image.height)
        return image

    monkeypatch.setattr("shiftjax.preprocessing.read_image", noting)
    (batch,) = evaluation_batches(source, GREY, batch_size=1)
    np.testing.assert_allclose(batch["image"][0], GREY(pixels), atol=0.03)
    for share in (0.5, 0.01):
        batches.Reader(source, GREY).cropped(0, np.random.default_rng(0), (share, share))
    assert heights == [60, 60, 240]


def test_crops_have_the_asked_areas_and_aspects_and_reach_every_edge():
    boxes = np.array([crop.box(300, 300) for crop in crops(3000, (0.1, 0.7))])
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    quarters = np.linspace(0, 1, 5)
    shares, aspects = width * height / 300**2, np.log(width / height) / np.log(4 / 3)
    np.testing.assert_allclose(np.quantile(shares, quarters), 0.1 + 0.6 * quarters, atol=0.02)
    np.testing.assert_allclose(np.quantile(aspects, quarters), 2 * quarters - 1, atol=0.06)
    assert boxes[:, :2].min(axis=0).tolist() == [0, 0]
    assert boxes[:, 2:].max(axis=0).tolist() == [300, 300]


def test_crop_that_cannot_fit_takes_the_centre():
    (crop,) = crops(1, (0.9, 1.0))
    assert crop.box(100, 30) == (30, 0, 70, 30)
    assert crop.box(1, 9) == (0, 4, 1, 5)


@pytest.mark.parametrize("elongation", [1, 4 / 3, 2, 7])
def test_reduced_decoding_starves_no_crop(elongation):
    for crop in crops(500):
        short = crop.decode_side(224)
        for size in [(short, round(short * elongation)), (round(short * elongation), short)]:
            left, top, right, bottom = crop.box(*size)
            assert min(right - left, bottom - top) >= 223


def test_cropped_images_are_flipped_and_shifted_over_the_mean():
    ramp = np.tile(np.arange(100, 228, 8, dtype=np.uint8), (16, 1))
    rows = augmented(ramp, 200, crop_area=(1.0, 1.0), flip=True, max_shift=1)[:, 8, :, 0]
    line, mean = ramp[0].tolist(), [51]
    moved = [line, line[1:] + mean, mean + line[:-1]]
    assert set(map(tuple, rows.tolist())) == {tuple(x[::way]) for x in moved for way in (1, -1)}


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [
        ("auto_contrast", 0.5, [0, 110, 152, 255]),
        ("invert", 0.5, [235, 155, 125, 50]),
        ("posterize", -0.5, [0, 64, 128, 192]),
        ("posterize", 1.0, [0, 0, 0, 0]),
        ("solarize", 0.5, [20, 100, 125, 50]),
        ("solarize_add", 0.5, [75, 155, 130, 205]),
        ("brightness", -0.5, [11, 55, 71, 112]),
        ("contrast", -1.0, [104, 112, 115, 123]),
        ("translate_x", 1.0, [130, 205, 7, 7]),
        ("translate_x", -0.5, [7, 20, 100, 130]),
    ],
)
def test_operation_has_its_strength(name, level, expected):
    image = Image.fromarray(np.array([[20, 100, 130, 205]], np.uint8))
    result = rand_augment.OPERATIONS[name](image, rand_augment.Setting(level, (7,), BICUBIC))
    np.testing.assert_allclose(np.asarray(result)[0], expected, atol=1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("rotate", (15, 39)), ("shear_x", (20, 34)), ("shear_y", (8, 40)), ("translate_y", (2, 40))],
)
def test_operation_moves_a_point_and_fills_with_the_mean(name, expected):
    image = Image.new("RGB", (61, 41))
    image.putpixel((40, 20), (255, 255, 255))
    setting = rand_augment.Setting(1.0, (1, 2, 3), BICUBIC)
    result = np.asarray(rand_augment.OPERATIONS[name](image, setting))
    assert np.unravel_index(result[..., 0].argmax(), (41, 61)) == expected
    assert result[-1, -1].tolist() == [1, 2, 3]


@pytest.mark.parametrize("name", sorted(rand_augment.OPERATIONS.keys() - {"color"}))
def test_operation_treats_grey_as_colourless_rgb(name):
    grey, operation = Image.fromarray(noise(24, 24) // 2 + 9), rand_augment.OPERATIONS[name]
    result = operation(grey, rand_augment.Setting(0.7, (9,), BICUBIC))
    in_colour = operation(grey.convert("RGB"), rand_augment.Setting(0.7, (9, 9, 9), BICUBIC))
    assert result.tobytes() == in_colour.convert("L").tobytes() != grey.tobytes()


def test_rand_augment_draws_two_operations_by_coin_around_the_magnitude(monkeypatch):
    levels = []
    noting = {"note": lambda count, setting: levels.append(setting.level) or count + 1}
    monkeypatch.setattr(rand_augment, "OPERATIONS", noting)
    rng, settings = np.random.default_rng(0), {"fill": (0,), "interpolation": "lanczos"}
    counts = [rand_augment.rand_augment(0, rng, magnitude=9, **settings) for _ in range(4000)]
    np.testing.assert_allclose(np.bincount(counts) / 4000, [0.25, 0.5, 0.25], atol=0.03)
    assert np.mean(np.sign(levels)) == pytest.approx(0, abs=0.05)
    quantiles = np.quantile(np.abs(levels), [0.16, 0.5, 1])
    np.testing.assert_allclose(quantiles, [0.85, 0.9, 1], atol=0.005)


@pytest.mark.parametrize("crop_area", [None, (1.0, 1.0)])
def test_rand_augment_reaches_the_batch(crop_area):
    colour = dataclasses.replace(GREY, mean=(0.2,) * 3, std=(0.5,) * 3, interpolation="lanczos")
    plain = augmented(noise(16, 16, 3), 1, colour, crop_area=crop_area)
    images = augmented(noise(16, 16, 3), 200, colour, crop_area=crop_area, rand_augment=9)
    assert 0.15 < np.mean((images == plain).all(axis=(1, 2, 3))) < 0.45


@pytest.mark.parametrize(
    "settings",
    [{"crop_area": (0, 1)}, {"crop_area": (0.9, 0.2)}, {"crop_area": 0.5}, {"rand_augment": 11}],
)
def test_impossible_augmentation_is_refused(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        complete({"augment": settings})
