"""From a classifier's files to its inputs: margins, reduced decoding, crops and what is sent."""

import dataclasses
import io

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from shiftjax.data.augment.random_crop import RandomCrop, decode_side
from shiftjax.data.pipeline import machine
from shiftjax.data.source import Source
from shiftjax.errors import UsageError
from shiftjax.images import read_image
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.classification.data.batches import EvaluationImages, TrainingImages
from shiftjax.tasks.classification.data.reader import Reader
from shiftjax.training.config import complete
from tests.support.arrays import first_quick
from tests.support.augment import augment_section
from tests.support.sources import evaluation_batches, source_of, trained_on

GREY = Preprocessing(image_size=16, enlarge=True, mean=(0.2,), std=(0.5,))
BICUBIC = Image.Resampling.BICUBIC


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def augmented(pixels, count, preprocessing=GREY, **settings):
    options = {"batch_size": count, "seed": 0, "steps": range(1)}
    images, _ = trained_on(source_of(pixels), preprocessing, augment_section(**settings), **options)
    return images[0]


def sent(source, preprocessing, steps=1, **settings):
    images = TrainingImages(source, preprocessing, augment_section(**settings))
    batches = list(images.batches(batch_size=len(source.records), seed=0, steps=range(steps)))
    assert {k: (x.shape[1:], x.dtype) for k, x in batches[0].items()} == images.shapes()
    return batches


def as_levels(images, preprocessing=GREY):
    return np.round(255 * (images * preprocessing.std[0] + preprocessing.mean[0])).astype(int)


@pytest.fixture
def decoded(monkeypatch):
    """The heights of the images that are decoded."""
    heights = []

    def noting(*arguments, **options):
        image = read_image(*arguments, **options)
        heights.append(image.height)
        return image

    monkeypatch.setattr("shiftjax.preprocessing.images.read_image", noting)
    return heights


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


@pytest.mark.parametrize(
    "changes",
    first_quick(
        [
            {"crop_fraction": 0.8, "crop_rounding": "even"},
            {"enlarge": False},
            {"crop_fraction": 1.3, "interpolation": "bilinear"},
            {"image_size": (14, 22), "keep_aspect": False},
            {"interpolation": "lanczos", "framed": True},
            {"raw": "float", "mean": (99.0,), "std": (7.0,)},
        ],
        count=2,
    ),
)
def test_devices_give_the_pixels_of_the_saved_preprocessing(changes):
    preprocess = dataclasses.replace(GREY, **changes)
    images = [noise(*shape) for shape in [(9, 7), (40, 23), (5, 61), (16, 16), (1, 1), (13, 15)]]
    if preprocess.raw:
        images = [x.astype(np.float32) for x in images]
    source = source_of(*images, kind="TIFF" if preprocess.raw else "PNG")
    (batch,) = evaluation_batches(source, preprocess, margin=3, batch_size=6)
    np.testing.assert_array_equal(batch["image"], [preprocess(x, margin=3) for x in images])
    # In training they work out the filter's weights themselves, and may be a level off.
    options = {"batch_size": 6, "seed": 0, "steps": range(1)}
    (actual,), (labels,) = trained_on(source, preprocess, augment_section(), **options)
    expected = [preprocess(images[label]) for label in labels]
    np.testing.assert_allclose(actual, expected, atol=1.01 / 255 / 0.5)


@pytest.mark.parametrize("crop_area", [None, (0.1, 1.0)])
def test_images_are_sent_at_the_smaller_of_their_size_and_the_models(crop_area):
    large = dataclasses.replace(GREY, image_size=224, mean=(0.2,) * 3)
    (batch,) = sent(source_of(noise(32, 32, 3)), large, crop_area=crop_area, rand_augment=9)
    np.testing.assert_array_equal(batch["image"][0], noise(32, 32, 3), strict=True)
    assert sum(x.nbytes for x in batch.values()) < 4000
    for shapes in ([(300, 400)], [(32, 32), (40, 40)]):
        (batch,) = sent(source_of(*(noise(*x) for x in shapes)), large, crop_area=crop_area)
        assert (batch["image"].shape[1:], batch["image"].dtype) == ((224, 224, 3), np.uint8)


@pytest.mark.parametrize("crop_area", [None, (1.0, 1.0)])
def test_large_image_that_the_survey_missed_is_reduced_to_the_others_size(crop_area):
    ramp = np.tile(np.arange(0, 240, 6, dtype=np.uint8), (40, 1))
    source = source_of(*[noise(8, 8)] * 599, ramp)
    (batch,) = sent(source, GREY, crop_area=crop_area)
    expected = np.asarray(Image.fromarray(ramp).resize((8, 8), BICUBIC), int)
    np.testing.assert_allclose(batch["image"][batch["label"] == 599][0, ..., 0], expected, atol=2)


@pytest.mark.parametrize(
    ("dtype", "kind", "expected"),
    [
        ("uint16", "integer", "uint16"),
        ("int16", "integer", "int16"),
        ("float64", "float", "float32"),
    ],
)
def test_raw_images_keep_their_type(dtype, kind, expected):
    bands = dataclasses.replace(GREY, raw=kind, mean=(900.0,) * 5, std=(70.0,))
    pixels = 16 * noise(8, 8, 5).astype(dtype)
    (batch,) = sent(source := source_of(pixels, kind="TIFF"), bands)
    np.testing.assert_array_equal(batch["image"][0], pixels.astype(expected), strict=True)
    images, _ = trained_on(source, bands, augment_section(), batch_size=1, seed=0, steps=range(1))
    np.testing.assert_allclose(images[0, 0], bands(pixels), atol=1e-4)


def test_raw_image_that_its_sets_type_cannot_hold_is_refused():
    bands = dataclasses.replace(GREY, raw="integer", mean=(9.0,) * 2)
    images = [*[np.ones((4, 4, 2), np.uint16)] * 299, np.full((4, 4, 2), -5, np.int16)]
    with pytest.raises(UsageError, match=r"record 299 has values from -5 .* are uint16"):
        sent(source_of(*images, kind="TIFF"), bands)


@pytest.mark.parametrize("crop_area", [None, (0.1, 1.0)])
@pytest.mark.parametrize("side", [8, 40])
def test_set_that_fits_is_decoded_once_and_gives_the_same_bits(
    side, crop_area, decoded, monkeypatch
):
    source = source_of(*(noise(side, side, 3) + i for i in range(5)), kind="JPEG")
    counts, batches = [], []
    for room in (10**6, 0):
        monkeypatch.setattr(machine, "memory", lambda room=room: room)
        images = TrainingImages(source, GREY, augment_section(crop_area=crop_area))
        decoded.clear()
        batches.append(list(images.batches(batch_size=5, seed=0, steps=range(8))))
        counts.append(len(decoded))
    assert counts[0] == 5
    assert counts[1] >= 40
    np.testing.assert_equal(*batches)


def test_vast_set_decodes_each_photo_at_the_fraction_that_its_crop_allows(decoded, monkeypatch):
    monkeypatch.setattr("shiftjax.tasks.classification.data.batches._VAST_BYTES", 0)
    sent(source_of(noise(160, 160), kind="JPEG"), GREY, steps=30, crop_area=(0.08, 1.0))
    assert {40, 80} <= set(decoded)  # the smallest crop would need 80 of all


def test_raw_images_that_may_have_missing_pixels_travel_as_floats():
    bands = dataclasses.replace(GREY, raw="integer", mean=(0.4,) * 2)
    nodata = [(42113, "s", 0, "9", True)]
    tifffile.imwrite(
        file := io.BytesIO(),
        np.ones((2, 4, 4), np.uint16),
        extratags=nodata,
        planarconfig="separate",
        photometric="minisblack",
    )
    (batch,) = sent(Source([{"image": file.getvalue(), "label": 0}], ("a",), 2), bands)
    assert batch["image"].dtype == np.float32


def test_validation_images_are_decoded_once(decoded):
    images = EvaluationImages(source_of(noise(9, 9), noise(30, 30)), GREY, is_repeated=True)
    np.testing.assert_equal(*(list(images.batches(batch_size=2)) for _ in range(2)))
    assert decoded == [9, 30]


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    return exif


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({"subsampling": 2}, True),
        ({"subsampling": 0, "comment": b"\xff\xc0" * 9}, True),
        ({"restart_marker_rows": 1}, True),
        ({"keep_rgb": True}, True),
        ({"progressive": True}, False),
        ({"exif": turned()}, False),
    ],
)
def test_jpeg_is_decoded_down_to_its_crop_with_the_same_pixels(options, stops, decoded):
    Image.fromarray(noise(101, 90, 3)).save(file := io.BytesIO(), "JPEG", **options)
    source = Source(
        [{"image": x, "label": 0} for x in (file.getvalue(), file.getvalue()[:-99])], (), 3
    )
    reader = Reader(source, dataclasses.replace(GREY, mean=(0.2,) * 3), skip_unreadable=False)
    whole, _ = reader.read(0, 64)
    for crop in crops(60):
        assert reader.cropped(0, 64, crop)[0].tobytes() == whole.crop(crop.box(90, 101)).tobytes()
    assert len(decoded) == (1 if stops else 61)
    # Otherwise it would depend on the machine's memory whether a file counts as damaged.
    for crop in crops(9):
        with pytest.raises(UsageError, match=r"record 1: .*truncated"):
            reader.cropped(1, 64, crop)


@pytest.mark.parametrize("shape", [(12, 12), (60, 80), (9, 80)])
def test_random_crop_is_pillows_within_three_levels(shape, monkeypatch):
    image = Image.fromarray(noise(3, 4) // 2 + 40).resize(shape[::-1], BICUBIC)
    box = 2, 1, shape[1] - 1, shape[0] - 2
    monkeypatch.setattr(RandomCrop, "box", lambda *_: box)
    actual = as_levels(augmented(np.asarray(image), 1, crop_area=(0.1, 1.0)))[0, ..., 0]
    # The filter reaches beyond the crop only where the devices have the whole image.
    expected = (
        image.resize((16, 16), BICUBIC, box)
        if shape == (12, 12)
        else image.crop(box).resize((16, 16), BICUBIC)
    )
    np.testing.assert_allclose(actual, np.asarray(expected, int), atol=3)


def test_margin_shows_the_surroundings_and_then_the_background():
    image = noise(20, 40)  # already at the scale of this crop fraction
    expected = np.pad((image[:, 7:33] / 255 - 0.2) / 0.5, ((3, 3), (0, 0)))
    framed = dataclasses.replace(GREY, crop_fraction=0.8)(image, margin=5)
    np.testing.assert_allclose(framed[..., 0], expected, atol=1e-6)


def test_large_photo_is_reduced_while_decoding_and_looks_the_same(decoded):
    pixels = np.asarray(Image.fromarray(noise(12, 16)).resize((640, 480), BICUBIC))
    source = source_of(pixels, kind="JPEG")
    (batch,) = evaluation_batches(source, GREY, batch_size=1, workers=0)
    np.testing.assert_allclose(batch["image"][0], GREY(pixels), atol=0.03)
    for share in (0.5, 0.01):
        Reader(source, GREY, False).cropped(0, decode_side((share, 1), 16), crops(1)[0])
    assert decoded == [60, 60, 240]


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
        assert short <= decode_side((0.08, 1.0), 224)
        for size in [(short, round(short * elongation)), (round(short * elongation), short)]:
            left, top, right, bottom = crop.box(*size)
            assert min(right - left, bottom - top) >= 223


def test_cropped_images_are_flipped_and_shifted_over_the_mean():
    ramp = np.tile(np.arange(100, 228, 8, dtype=np.uint8), (16, 1))
    rows = as_levels(augmented(ramp, 200, crop_area=(1.0, 1.0), flip=True, max_shift=1))[:, 8, :, 0]
    line, mean = ramp[0].tolist(), [51]
    moved = [line, line[1:] + mean, mean + line[:-1]]
    assert set(map(tuple, rows.tolist())) == {tuple(x[::way]) for x in moved for way in (1, -1)}


@pytest.mark.parametrize("crop_area", first_quick([None, (1.0, 1.0)]))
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
