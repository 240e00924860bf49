"""Masks that are GeoTIFFs, whose missing pixels have no label."""

import numpy as np
import pytest

from shiftjax.data.segmentation.labels import IGNORED
from tests.data.test_masks import TABLE, classes, opened, refusal
from tests.support.folders import COLOURS, write_folder
from tests.support.geotiffs import geotiff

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
