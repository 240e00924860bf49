"""Blending tiles, and laying them from the content."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

from shiftjax.cli import main
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks.segmentation import tiling
from shiftjax.tasks.segmentation.predict import masks
from shiftjax.tasks.segmentation.predict.seams import seam_of
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.exports import write_export
from tests.inference.test_inputs import photo, save
from tests.support.arrays import random_variables

TINY = {"width": 8, "depths": (1, 1), "num_heads": (1, 2), "num_classes": 5, "decoder_width": 8}


def export(folder, image_size=None):
    preprocess = DensePreprocessing(
        image_size=image_size, tile=(24, 24), mean=(0.4,) * 3, std=(0.02,) * 3
    )
    description = Description.of("swin_micro_upernet", TINY, Metadata(tuple("abcde"), preprocess))
    variables = random_variables(description.model, np.zeros((1, 24, 24, 3), np.float32))
    # Or one class would win everywhere.
    logits = jax.jit(description.model.apply)(
        variables, preprocess(photo(170, 220))[None, :24, :24]
    )
    variables["params"]["head"]["bias"] -= logits.mean(axis=(0, 1, 2))
    write_export(folder, Saved(description, lambda: variables))
    return folder


@pytest.mark.parametrize("point", [None, np.array([0, 31]), np.array([47, 5])])
@pytest.mark.parametrize("overlap", [0, 1 / 3, 0.9])
def test_weights_add_up_to_one_and_tiles_lie_inside(point, overlap):
    total = np.zeros((50, 37))
    for (top, left), weights in tiling.Lattice.over(
        (50, 37), (12, 9), (overlap,) * 2, point
    ).tiles():
        assert 0 <= top <= 38
        assert 0 <= left <= 28
        total[top : top + 12, left : left + 9] += weights
    np.testing.assert_allclose(total, 1, rtol=1e-5)


def test_tiles_that_disagree_leave_no_step():
    """Each tile answers with its own start, so even weights would step by half of 32."""
    image = np.arange(144, dtype=np.float32).reshape(1, 144, 1)
    (logits,) = tiling.tiled_logits(lambda x: x * 0 + x[:, :, :1], [image], (1, 48), 1)
    steps = np.diff(logits.ravel())
    assert (logits.min(), logits.max()) == (0, 96)
    assert -1e-4 < steps.min() <= steps.max() < 4
    assert steps[[31, 47, 63, 79]].max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("image_size", [None, 80])
def test_two_cuts_of_a_scene_get_one_mask_under_whole_tiles(image_size, shell, tmp_path):
    source, scene = export(tmp_path / "model", image_size), photo(200, 260, blob=(90, 130))
    save(tmp_path / "cuts/a.png", scene[:170, :220])
    save(tmp_path / "cuts/deep/a.png", scene[13:183, 29:249])
    border = 24 if image_size is None else 56  # a tile, in the file's pixels
    for frame, is_same in [("crop", True), ("none", False)]:
        flags = [f"--frame={frame}", f"--output={tmp_path / frame}", "--json"]
        answers = json.loads(shell("predict", source, tmp_path / "cuts", *flags))
        first, second = (np.asarray(Image.open(x["mask"])) for x in answers)
        assert first.shape == (170, 220)
        inner = np.s_[border:-border, border:-border]
        assert len(np.unique(first[13:, 29:][inner])) > 1
        assert np.array_equal(first[13:, 29:][inner], second[:-13, :-29][inner]) == is_same
        assert [x.get("point") for x in answers] == (
            [[90, 130], [77, 101]] if is_same else [None] * 2
        )
        assert answers[1]["mask"] == str(tmp_path / frame / "deep/a_mask.png")


@pytest.fixture
def mask_of(tmp_path, monkeypatch):
    """Predicts with a stand-in for the network, whose classes depend on where the tiles lie."""
    places = np.random.default_rng(0).normal(size=(24, 24, 3))
    monkeypatch.setattr(tiling, "each_logits", lambda _, tiles, __: (x + places for x in tiles))

    def run(pixels, name="a_swin_micro_upernet", image_size=None, **options):
        preprocess = DensePreprocessing(
            image_size=image_size, tile=(24, 24), mean=(0.4,) * 3, std=(0.1,) * 3
        )
        description = Description.of(name, TINY | options, Metadata(tuple("abcde"), preprocess))
        save(tmp_path / "photo.png", pixels)
        flags = {"top": 1, "batch_size": 2, "whole": False, "tile": None, "overlap": None}
        (answer,) = masks.write_masks(
            Saved(description, dict),
            [str(tmp_path / "photo.png")],
            skip_unreadable=False,
            output=str(tmp_path),
            overwrite=True,
            **flags,
        )
        return np.asarray(Image.open(answer["mask"]))

    return run


@pytest.mark.parametrize(
    ("size", "shift", "options", "moves"),
    [
        ((50, 77), (5, 31), {}, True),
        ((50, 77), (5, 31), {"image_size": 33}, True),
        ((13, 17), (5, 3), {}, True),
        ((50, 77), (0, 31), {"boundary": ("open", "circular")}, True),
        ((50, 77), (5, 31), {"name": "swin_micro_upernet", "frame": "seam"}, True),
        ((50, 77), (5, 31), {"name": "swin_micro_upernet"}, False),
        ((50, 77), (5, 31), {"anchor": False}, False),
    ],
)
def test_mask_of_a_rolled_file_is_the_rolled_mask(size, shift, options, moves, mask_of):
    pixels = photo(*size)
    first, second = (mask_of(x, **options) for x in (pixels, np.roll(pixels, shift, (0, 1))))
    assert np.array_equal(np.roll(first, shift, (0, 1)), second) == moves


def test_photo_is_tiled_as_it_was_taken(mask_of):
    pixels = photo(50, 77) + np.indices((50, 77)).sum(axis=0).astype(np.uint8)[..., None]
    np.testing.assert_array_equal(mask_of(pixels), mask_of(pixels, anchor=False))


def test_object_on_a_plain_background_is_not_cut():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[10:30, 10:30] = photo(20, 20) // 8
    pixels[20:30, 10:30] += 200
    pixels[25:30, 10:30] -= 195
    assert not 10 < seam_of(pixels, np.array([58]), "circular")[0] < 30


def test_seam_moves_with_an_image_whose_cuts_tie():
    pixels = np.zeros((20, 30, 1), np.uint8)
    pixels[4:9, 7:19] = 255
    shifts = [(0, 0), (13, 0), (2, 17), (15, 20)]
    seams = [seam_of(np.roll(pixels, x, (0, 1)), np.ones(1), "circular") for x in shifts]
    assert len(np.unique(np.subtract(seams, shifts) % (20, 30), axis=0)) == 1


@pytest.mark.slow
def test_flags_lay_the_tiles(shell, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    export(tmp_path / "model")
    save(tmp_path / "photo.png", photo(40, 70))
    lattices = []

    def blend(_, scenes, batch_size):
        ((pixels, lattice),) = scenes
        lattices.append(
            (lattice.tile, [x for x, _ in lattice.rows], [x for x, _ in lattice.columns])
        )
        yield np.zeros((*pixels.shape[:2], 5), np.float32)

    monkeypatch.setattr(tiling, "blended_logits", blend)
    for flags in ([], ["--tile=20,40", "--overlap=0.5"], ["--tile=32", "--overlap=2"]):
        shell("predict", "model", "photo.png", "--overwrite", *flags)
    assert lattices == [
        ((24, 24), [0, 16], [0, 16, 32, 46]),
        ((20, 40), [0, 10, 20], [0, 20, 30]),
        ((32, 32), [0, 8], [0, 30, 38]),
    ]
    assert main(["predict", "model", "photo.png", "--overwrite", "--tile=80", "--frame=crop"]) == 0
    assert "no margin to spend" in capsys.readouterr().err

    for flags, message in [
        (["--tile=4"], "at least 8"),
        (["--tile=big"], "HEIGHT,WIDTH"),
        *(([f"--overlap={x}"], "--overlap must be") for x in (-0.1, 24, 2.5, "nan")),
        (["--whole", "--tile=32"], "lays no tiles"),
        (["--whole", "--frame=crop"], "--frame=none"),
    ]:
        assert message in shell("predict", "model", "photo.png", *flags, status=2)


def test_tiles_of_one_shape_cover_images_of_any_size():
    rng, shapes = np.random.default_rng(0), set()
    images = [rng.random((*size, 2), np.float32) for size in [(9, 12), (3, 40), (31, 13), (1, 1)]]
    outputs = tiling.tiled_logits(lambda x: shapes.add(x.shape) or x, iter(images), (9, 12), 4)
    for image, logits in zip(images, outputs, strict=True):
        np.testing.assert_allclose(logits, image, rtol=1e-6)
    assert shapes == {(4, 9, 12, 2)}


def test_overlapping_tiles_are_averaged():
    image = np.arange(5, dtype=np.float32).reshape(1, 5, 1)
    (logits,) = tiling.tiled_logits(lambda x: x * 0 + x[:, :, :1], [image], (1, 3), 1)
    assert logits.ravel().tolist() == [0, 0, 1, 2, 2]


def test_logits_are_resized_before_the_argmax():
    logits = np.array([[[3, 0], [0, 1]]], np.float32)
    assert tiling.classes_at(logits, (1, 8)).tolist() == [[0, 0, 0, 0, 0, 1, 1, 1]]
