"""Folders of images and masks, as people save them."""

import ast
import itertools
import re

import jax
import numpy as np
import pytest
from ml_collections import FrozenConfigDict
from PIL import ExifTags, Image, ImageEnhance

from shiftjax.data.source import BUNDLED, Source
from shiftjax.errors import UsageError
from shiftjax.images import read_image
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks import segmentation
from shiftjax.tasks.segmentation.data import sources
from shiftjax.tasks.segmentation.data.batches import TrainingScenes
from shiftjax.tasks.segmentation.data.labels import IGNORED, SETTINGS, Labelling
from tests.support.arrays import first_rows_quick
from tests.support.folders import COLOURS, blocks, save, write_folder

TABLE = tuple(map(tuple, COLOURS.tolist()))


def opened(root, splits=("train", "val"), **labelling):
    return sources.open_sources(str(root), splits, None, Labelling(**labelling))


def classes(source):
    return [record.read_classes() for record in source.records]


def refusal(root, **labelling):
    with pytest.raises(UsageError) as caught:
        opened(root, **labelling)
    (line,) = str(caught.value).splitlines()
    return line


def with_palette(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


@pytest.mark.parametrize(
    ("encode", "labelling"),
    [
        pytest.param(None, {}, id="grey"),
        pytest.param(with_palette, {}, id="palette"),
        pytest.param(lambda x: x.astype(np.uint16), {}, id="16-bit"),
        pytest.param(lambda x: np.dstack([x] * 3), {}, id="equal RGB"),
        pytest.param(lambda x: Image.fromarray(x).convert("RGBA"), {}, id="RGBA"),
        pytest.param(lambda x: Image.fromarray(x).convert("LA"), {}, id="LA"),
        pytest.param(lambda x: COLOURS[x], {"colours": TABLE}, id="colours"),
        pytest.param(
            lambda x: Image.fromarray(COLOURS[x]).quantize(3), {"colours": TABLE}, id="quantized"
        ),
        pytest.param(lambda x: x * 127, {"colours": (0, 127, 254)}, id="grey levels"),
    ],
)
def test_mask_is_read_right(tmp_path, encode, labelling):
    expected = write_folder(tmp_path, encode=encode)
    for source in opened(tmp_path, **labelling):
        np.testing.assert_array_equal(classes(source), expected)
        assert source.class_names == ("0", "1", "2")


def test_labelling_has_the_declared_defaults():
    declared = {x.key: x.default for x in segmentation.SETTINGS}
    own = {f"data.{name}": getattr(Labelling(), name) for name in SETTINGS}
    assert own["data.ignore_label"] == 255
    assert own.items() <= declared.items()


def test_16_bit_mask_keeps_labels_above_255(tmp_path):
    expected = write_folder(tmp_path, encode=lambda x: x.astype(np.uint16) * 150)
    source, _ = opened(tmp_path)
    np.testing.assert_array_equal(classes(source), 150 * np.array(expected, int))
    assert len(source.class_names) == 301


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535), np.True_], ids=str)
def test_black_and_white_masks_are_two_classes(tmp_path, white, capsys):
    expected = np.array(write_folder(tmp_path, encode=lambda x: (x > 0) * white)) > 0
    save(np.full((24, 32), white), tmp_path / "masks/val/00.png")
    train, validation = opened(tmp_path)
    np.testing.assert_array_equal(classes(train), expected)
    assert (classes(validation)[0] == 1).all()
    assert train.class_names == ("background", "foreground")
    assert "2 classes, stored as 0 and" in capsys.readouterr().err


def test_255_beside_other_labels_is_ignored_aloud(tmp_path, capsys):
    expected = write_folder(tmp_path)
    save(np.full((24, 32), 255, np.uint8), tmp_path / "masks/train/00.png")
    np.testing.assert_array_equal(
        classes(opened(tmp_path)[0]), [np.full((24, 32), IGNORED), expected[1]]
    )
    assert "label 255 is ignored (25.0% of pixels)" in capsys.readouterr().err


@pytest.mark.parametrize("ink", [0, 255])
def test_mask_in_the_alpha_channel(tmp_path, ink):
    def stencil(x):
        return np.dstack([np.full_like(x, ink)] * 3 + [(x > 0) * np.uint8(255)])

    expected = np.array(write_folder(tmp_path, encode=stencil)) > 0
    save(stencil(np.zeros((24, 32), np.uint8)), tmp_path / "masks/val/00.png")
    train, validation = opened(tmp_path)
    np.testing.assert_array_equal(classes(train), expected)
    assert not classes(validation)[0].any()


@pytest.mark.parametrize(
    ("levels", "odd_levels"),
    [
        pytest.param((0, 0, 255), (0, 1, 255), id="a stray value"),
        pytest.param((0, 0, 255), (0, 0, 1), id="two conventions"),
        pytest.param((0, 128, 255), (0, 128, 255), id="grey levels"),
    ],
)
def test_white_that_looks_like_a_class_is_not_ignored_unasked(tmp_path, levels, odd_levels):
    first, _ = write_folder(tmp_path, encode=lambda x: np.uint8(levels)[x])
    save(np.uint8(odd_levels)[first], tmp_path / "masks/val/00.png")
    assert "00.png has the label" in (line := refusal(tmp_path))
    assert "so 255 would be ignored" in line
    assert IGNORED in classes(opened(tmp_path, num_classes=129)[0])[0]


def test_palettes_that_disagree(tmp_path):
    first, _ = write_folder(tmp_path, encode=with_palette)
    save(with_palette(2 - first, COLOURS[::-1]), path := tmp_path / "masks/val/00.png")
    assert f"has the index 0 in the mask {path}, but" in refusal(tmp_path)
    np.testing.assert_array_equal(classes(opened(tmp_path, colours=TABLE)[1])[0], first)
    save(with_palette(first, COLOURS + 1), path)
    assert "set `index_is_label`" in refusal(tmp_path)
    np.testing.assert_array_equal(classes(opened(tmp_path, index_is_label=True)[1])[0], first)


def test_palettes_with_one_class_each_are_read_by_the_colours_that_their_error_lists(tmp_path):
    shapes = [(x > 0).astype(np.uint8) for x in write_folder(tmp_path)]
    for split, i in itertools.product(("train", "val"), range(2)):
        save(with_palette(shapes[i], COLOURS[[0, 2 - i]]), tmp_path / f"masks/{split}/0{i}.png")
    colours = ast.literal_eval(re.findall(r"as in (.*\))", refusal(tmp_path))[0])
    found = classes(opened(tmp_path, colours=colours)[0])
    np.testing.assert_array_equal(found, [shapes[0], 2 * shapes[1]])


def test_setting_that_equals_its_default_is_used_or_refused(tmp_path):
    with pytest.raises(UsageError, match="Leave out `first_label`"):
        opened(BUNDLED, given=["first_label"])
    expected = np.array(write_folder(tmp_path, encode=lambda x: (x > 0) * np.uint8(255)))
    assert "Check `ignore_label`" in refusal(tmp_path, given=["ignore_label"])
    found = classes(opened(tmp_path, given=["ignore_label"], num_classes=2)[0])
    np.testing.assert_array_equal(found, np.where(expected, IGNORED, 0))


@pytest.mark.parametrize(
    ("mask", "labelling", "cause"),
    [
        (COLOURS[blocks(24, 32, 0)[1]], {}, "is colour-coded. Give the colour of each class"),
        (np.full((24, 32), 7, np.uint8), {"num_classes": 3}, "the label 7, but the 3 classes are"),
        (np.full((24, 32), 65535, np.uint16), {}, "`ignore_label`=65535"),
        (np.full((24, 32), 9, np.uint8), {"colours": (0, 1, 2)}, "colour 9, which is not in"),
        (np.zeros((32, 24), np.uint8), {}, "has the size 24×32, but its image"),
        (None, {}, "has no mask"),
        (b"\x89PNG", {}, "not an image"),
    ],
)
def test_bad_mask_is_named_with_its_cause(tmp_path, mask, labelling, cause):
    write_folder(tmp_path)
    (path := tmp_path / "masks/val/01.png").unlink()
    if mask is not None:
        path.write_bytes(mask) if isinstance(mask, bytes) else save(mask, path)
    line = refusal(tmp_path, **labelling)
    assert str(path) in line
    assert cause in line


def test_other_mistakes_are_refused(tmp_path):
    assert "needs the folders images and masks" in refusal(tmp_path)
    assert "Nor is there a folder" in refusal(tmp_path / "absent")
    write_folder(tmp_path, encode=np.zeros_like)
    assert "only the label 0" in refusal(tmp_path)
    assert "Every pixel" in refusal(tmp_path, ignore_label=0)
    assert "at least 2 classes" in refusal(tmp_path, num_classes=1)
    assert "counts differ" in refusal(tmp_path, num_classes=3, class_names=("a", "b"))
    save(np.zeros((24, 32), np.uint8), tmp_path / "masks/val/00.jpg")
    assert "two masks" in refusal(tmp_path)
    (tmp_path / "masks/val/00.png").unlink()
    assert "00.jpg is a JPEG" in refusal(tmp_path)


def test_ignored_label_0_still_counts_as_a_class(tmp_path):
    write_folder(tmp_path)
    assert "count the ignored 0 as a class" in refusal(tmp_path, ignore_label=0, num_classes=2)


def test_images_are_checked_too(tmp_path, capsys):
    write_folder(tmp_path)
    path = tmp_path / "images/val/01.png"
    path.write_bytes(path.read_bytes()[:-30])
    assert f"Cannot read the image {path}" in refusal(tmp_path)
    path.unlink()
    opened(tmp_path)
    left_out = f"Left out 1 file(s) that are in no pair, such as {tmp_path}/masks/val/01.png"
    assert left_out in capsys.readouterr().err


def test_splits_of_other_names_are_never_mixed(tmp_path):
    write_folder(tmp_path / "a", splits=("train2017", "val2017"))
    assert [x.split for x in opened(tmp_path / "a", ("train", "test"))] == ["train2017", "val2017"]
    write_folder(tmp_path / "b", splits=(names := ("north", "south")))
    assert "Unknown split 'test'" in refusal(tmp_path / "b", splits=("north", "test"))
    assert [len(source.records) for source in opened(tmp_path / "b", names)] == [2, 2]


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_splits_are_found_by_their_usual_names_and_sliced(tmp_path, layout):
    expected = write_folder(tmp_path, [(24, 32)] * 4, layout=layout, splits=("training", "Valid"))
    train, held_out = opened(tmp_path, ("train[:75%]", "test[-1:]"))
    assert (train.split, held_out.split) == ("training[:75%]", "Valid[-1:]")
    np.testing.assert_array_equal(classes(train) + classes(held_out), expected)


def test_folder_without_splits_holds_out_every_tenth(tmp_path):
    expected = write_folder(tmp_path, [(24, 32)] * 12, layout="{kind}")
    train, held_out = opened(tmp_path, ("train", "test"))
    np.testing.assert_array_equal(classes(held_out), expected[::10])
    np.testing.assert_array_equal(classes(train), expected[1:10] + expected[11:])


@pytest.mark.parametrize("name", ["00.JPG", "00.tif"])
def test_camera_files_and_clutter(tmp_path, name):
    expected = write_folder(tmp_path)
    folder, exif = tmp_path / "images/train", Image.Exif()
    (folder / "00.png").unlink()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100, "subsampling": 0} if "JPG" in name else {}
    save(np.rot90(COLOURS[expected[0]]), folder / name, exif=exif, **options)
    (tmp_path / "masks/train/00.png").rename(tmp_path / "masks/train/00_mask.png")
    for clutter in ("._01.png", "Thumbs.db", ".DS_Store"):
        (folder / clutter).write_bytes(b"0")
    first, _ = opened(tmp_path)[0].records
    np.testing.assert_allclose(read_image(first.image()), COLOURS[first.read_classes()], atol=4)


@pytest.mark.parametrize("by_name", [True, False])
def test_ade20k_ignores_label_0_and_counts_from_1(tmp_path, by_name):
    root = tmp_path / "ADEChallengeData2016"
    write_folder(root, encode=lambda x: 75 * x, splits=("training", "validation"))
    (root / "masks").rename(root / "annotations")
    rows = [f"{i}\t0.01\t5\t2\tthing {i}, item" for i in range(1, 151)]
    (root / "objectInfo150.txt").write_text("\r\n".join(["Idx\tRatio\tTrain\tVal\tName", *rows]))
    place = ("ade20k", str(tmp_path)) if by_name else (str(root), None)
    (source,) = sources.open_sources(place[0], ["validation"], place[1], Labelling())
    assert np.unique(classes(source)).tolist() == [IGNORED, 74, 149]
    assert (len(source.class_names), source.class_names[74]) == (150, "thing 75, item")


def test_bundled_scenes_label_just_their_garments():
    train, test = sources.open_sources(BUNDLED, ("train[:30]", "test[:30]"), None, Labelling())
    images = np.array([record.image() for record in train.records + test.records])
    masks = np.array(classes(train) + classes(test))
    np.testing.assert_array_equal(images > 0, masks > 0)
    assert np.unique(masks).tolist() == list(range(11))
    assert len(np.unique(images, axis=0)) == 60


def augmented(count, interpolation="bilinear", **changes):
    image, mask = blocks(40, 56, 0)
    record = sources.Record((40, 56), lambda: Image.fromarray(image), lambda: mask)
    plain = DensePreprocessing(
        image_size=None,
        tile=(32, 32),
        mean=(0,) * 3,
        std=(1 / 255,) * 3,
        interpolation=interpolation,
    )
    settings = {"crop_size": (40, 56), "scale": (1, 1), "colour": 0, "max_shift": 0, "flip": False}
    scenes = TrainingScenes(
        Source([record], ("a", "b", "c"), 3), plain, FrozenConfigDict(settings | changes)
    )
    (batch,) = scenes.batches(batch_size=count, seed=0, steps=range(1))
    assert {key: (x.shape[1:], x.dtype) for key, x in batch.items()} == scenes.shapes()
    finished = jax.device_get(jax.jit(scenes.finish)(batch))
    return finished["image"], finished["label"], batch


@pytest.mark.parametrize(
    ("scale", "interpolation"),
    first_rows_quick([(3, "bilinear"), (0.75, "bilinear"), (3, "bicubic"), (3, "lanczos")]),
)
def test_scaled_and_recoloured_scene_is_pillows_within_three_levels(scale, interpolation):
    size = int(40 * scale), int(56 * scale)
    crop = {"crop_size": size, "scale": (scale, scale), "colour": 0.3}
    images, labels, batch = augmented(3, interpolation, **crop)
    assert batch["image"].shape[1:3] == (
        size if interpolation == "lanczos" else min(size, (40, 56))
    )
    image, mask = blocks(40, 56, 0)
    nearest = Image.fromarray(mask.astype(np.uint8)).resize(size[::-1], Image.Resampling.NEAREST)
    for actual, label, factors in zip(images, labels, batch["factors"].tolist(), strict=True):
        expected = Image.fromarray(image).resize(
            size[::-1], Image.Resampling[interpolation.upper()]
        )
        for name, factor in zip(("Brightness", "Contrast", "Color"), factors, strict=True):
            expected = getattr(ImageEnhance, name)(expected).enhance(factor)
        np.testing.assert_allclose(actual, np.asarray(expected), atol=3.01)
        assert np.mean(label == np.asarray(nearest)) > (0.999 if scale > 1 else 0.95)


def test_image_and_mask_are_scaled_cropped_and_flipped_together():
    images, labels, _ = augmented(40, crop_size=(32, 32), scale=(0.5, 2), max_shift=2, flip=True)
    np.testing.assert_array_equal(images.any(axis=-1), labels != IGNORED)
    assert 0 < (labels == IGNORED).mean() < 0.3

    def agreement(labels):
        nearest = np.abs(images[..., None, :] - COLOURS).sum(axis=-1).argmin(axis=-1)
        return (nearest == labels)[labels != IGNORED].mean()

    assert agreement(labels) > 0.98 > 0.94 > agreement(np.roll(labels, 1, axis=2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "moves"),
    [
        ({"flip": True}, True),
        ({"scale": (1, 2)}, True),
        ({"max_shift": 1}, True),
        ({"colour": 0.3}, False),
    ],
)
def test_each_augmentation_does_something(change, moves):
    assert [len(np.unique(x, axis=0)) for x in augmented(8)[:2]] == [1, 1]
    assert [len(np.unique(x, axis=0)) > 1 for x in augmented(8, **change)[:2]] == [True, moves]
