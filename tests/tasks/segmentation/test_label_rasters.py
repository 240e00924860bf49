"""Masks that are GeoTIFFs, whose missing pixels have no label."""

import numpy as np
import pytest

from shiftjax.tasks.segmentation.data.labels import IGNORED
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.weights.description import Metadata
from shiftjax.weights.migrations import upgrade
from tests.support.folders import COLOURS, write_folder
from tests.support.geotiffs import geotiff
from tests.tasks.segmentation.test_label_records import read_by
from tests.tasks.segmentation.test_masks import TABLE, classes, opened, refusal

VALID = np.add.outer(np.arange(24), np.arange(32)) > 6


def write_rasters(root, encode, **options):
    """Writes a set whose masks are TIFFs of `encode(classes)`. Returns the classes."""
    expected = np.array(write_folder(root), int)
    for path in list(root.glob("masks/*/*.png")):
        pixels = np.atleast_3d(encode(expected[int(path.stem)].astype(np.uint8)))
        path.with_suffix(".tif").write_bytes(geotiff(pixels, **options))
        path.unlink()
    return expected


def filled(value, dtype):
    return lambda x: np.where(VALID, x.astype(dtype), np.array(value, dtype))


@pytest.mark.parametrize(
    ("encode", "options", "labelling"),
    [
        pytest.param(filled(7, "u1"), {"valid": VALID}, {}, id="internal mask"),
        pytest.param(filled(7, "u2"), {"valid": VALID}, {}, id="mask of 16 bits"),
        pytest.param(filled(9, "u1"), {"nodata": 9, "compression": "lerc"}, {}, id="9 in LERC"),
        pytest.param(filled(-9999, "i2"), {"nodata": -9999}, {}, id="-9999"),
        pytest.param(filled(np.nan, "f4"), {}, {}, id="NaN"),
        pytest.param(filled(-3e38, "f4"), {"nodata": -3e38}, {}, id="huge"),
        pytest.param(lambda x: (x + 1) * VALID, {"nodata": 0}, {"first_label": 1}, id="0"),
        pytest.param(
            lambda x: COLOURS[x] * VALID[..., None], {"nodata": 0}, {"colours": TABLE}, id="colours"
        ),
    ],
)
def test_missing_pixels_are_ignored(tmp_path, encode, options, labelling, capsys):
    expected = write_rasters(tmp_path, encode, **options)
    for source in opened(tmp_path, **labelling):
        np.testing.assert_array_equal(classes(source), np.where(VALID, expected, IGNORED))
        assert source.class_names == ("0", "1", "2")
    assert "call 3.6% of pixels missing" in capsys.readouterr().err


def test_zero_as_nodata_is_a_class_only_if_nothing_is_to_be_ignored(tmp_path):
    expected = write_rasters(tmp_path, lambda x: x, nodata=0)
    ignoring, keeping = (classes(opened(tmp_path, **x)[0]) for x in ({}, {"ignore_label": None}))
    np.testing.assert_array_equal(ignoring, np.where(expected == 0, IGNORED, expected))
    np.testing.assert_array_equal(keeping, expected)


@pytest.mark.parametrize("nodata", [0, 2])
def test_nodata_is_a_label_if_that_is_asked_for_and_the_mask_still_hides(tmp_path, nodata):
    expected = write_rasters(tmp_path, lambda x: x, nodata=nodata, valid=VALID)
    found = classes(opened(tmp_path, nodata_is_label=True)[0])
    np.testing.assert_array_equal(found, np.where(VALID, expected, IGNORED))


def test_model_records_that_nodata_is_a_label(tmp_path):
    expected = write_rasters(tmp_path, lambda x: x, nodata=2)
    train, _ = opened(tmp_path, nodata_is_label=True)
    model = Metadata(train.class_names, None, labels=train.labels)
    np.testing.assert_array_equal(read_by(model, tmp_path), expected)


def test_zero_behind_a_single_class_is_ignored_if_that_is_asked_for(tmp_path):
    expected = write_rasters(tmp_path, lambda x: (x > 0) * np.uint8(1), nodata=0)
    found = classes(opened(tmp_path, nodata_is_label=False)[0])
    np.testing.assert_array_equal(found, np.where(expected > 0, 1, IGNORED))


@pytest.mark.filterwarnings("ignore:The model takes two bands")
def test_stored_run_keeps_the_class_and_the_band_that_it_made_of_missing_pixels(tmp_path):
    expected = write_rasters(tmp_path, lambda x: x, nodata=0)
    for path in list(tmp_path.glob("images/*/*.png")):
        band = np.full((*VALID.shape, 1), 300 + len(str(path)) + 9 * int(path.stem), np.uint16)
        path.with_suffix(".tif").write_bytes(geotiff(band, valid=VALID))
        path.unlink()
    config = load_config("segmentation", {"data.name": tmp_path, "evaluation.max_shift": 1})
    stored = {"data.pixels": "raw", "data.mean": [300, 0.5], "data.std": [1, 0.5]}
    described = (new := create_experiment(config)).description.to_json()
    del described["metadata"]["labels"]
    described["metadata"]["preprocessing"] |= {"mean": [300, 0.5], "std": [1, 0.5]}
    resumed = create_experiment(config, upgrade(described, stored))

    assert len(new.preprocessing.mean) == 1
    np.testing.assert_array_equal(classes(new.train_source), np.where(expected, expected, IGNORED))
    np.testing.assert_array_equal(classes(resumed.train_source), expected)
    with pytest.warns(UserWarning, match="a TIFF's mask is the second"):
        seen = resumed.preprocessing(resumed.train_source.records[0].image())
    assert seen[..., 0].min() == seen[..., 0].max() > 0
    np.testing.assert_array_equal(seen[..., 1], np.where(VALID, 1, -1))


@pytest.mark.parametrize("shape", [1, 255])
def test_zero_as_nodata_is_the_background_of_a_single_class(tmp_path, shape):
    expected = write_rasters(tmp_path, lambda x: (x > 0) * np.uint8(shape), nodata=0)
    np.testing.assert_array_equal(classes(opened(tmp_path)[0]), expected > 0)


def test_hidden_pixels_of_a_black_and_white_mask_are_neither(tmp_path):
    expected = write_rasters(tmp_path, lambda x: (x > 0) * np.uint8(255), valid=VALID)
    found = classes(opened(tmp_path)[0])
    np.testing.assert_array_equal(found, np.where(VALID, expected > 0, IGNORED))


def test_nodata_leaves_the_fingerprint_by_which_a_run_resumes(tmp_path):
    for name, nodata in [("tagged", 255), ("plain", None)]:
        write_rasters(tmp_path / name, filled(255, "u1"), nodata=nodata)
    tagged, plain = (opened(tmp_path / name)[0].fingerprint for name in ("tagged", "plain"))
    assert tagged == plain


def test_masks_that_hide_everything_are_refused(tmp_path):
    write_rasters(tmp_path, lambda x: x, valid=np.zeros_like(VALID))
    assert "call all their pixels missing" in refusal(tmp_path)
