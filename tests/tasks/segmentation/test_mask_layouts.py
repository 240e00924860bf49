"""Segmentation sets as they unpack, and questions that only a whole set can answer."""

import re

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from shiftjax.tasks.segmentation.data.labels import IGNORED
from tests.support.folders import COLOURS, blocks, save, write_folder
from tests.tasks.segmentation.test_masks import classes, opened, refusal, with_palette

MASKS = [blocks(24, 32, seed)[1] for seed in range(4)]
SPLITS = ("train", "train", "val", "val")


def write(root, image, mask, encode=lambda x: x, splits=SPLITS):
    for i, (split, labels) in enumerate(zip(splits, MASKS, strict=True)):
        save(COLOURS[labels], root / image.format(split=split, i=i))
        save(encode(labels), root / mask.format(split=split, i=i))


def assert_holds(sources, expected=MASKS):
    assert [len(source.records) for source in sources] == [2, 2]
    np.testing.assert_array_equal(classes(sources[0]) + classes(sources[1]), expected)


def test_pascal_voc_follows_its_lists(tmp_path):
    top = tmp_path / "VOCdevkit/VOC2012"
    write(top, "JPEGImages/2007_{i}.jpg", "SegmentationClass/2007_{i}.png", with_palette)
    save(COLOURS[MASKS[0]], top / "JPEGImages/2008_unlabelled.jpg")
    (lists := top / "ImageSets/Segmentation").mkdir(parents=True)
    (lists / "train.txt").write_text("2007_1\r\n2007_0\r\n", "utf-8-sig")
    (lists / "val.txt").write_text("2007_2\n2007_3\n\n")
    assert_holds(opened(tmp_path, ("train", "test")))
    assert opened(tmp_path, num_classes=21)[0].class_names[15] == "person"
    (lists / "val.txt").write_text("2008_unlabelled")
    assert "lists '2008_unlabelled', which lacks" in refusal(tmp_path)


def test_cityscapes_has_19_classes_and_no_test_labels(tmp_path):
    paths = (
        "leftImg8bit/{split}/ulm/{i}_leftImg8bit.png",
        "gtFine/{split}/ulm/{i}_gtFine_labelIds.png",
    )
    write(tmp_path, *paths, np.zeros_like, splits=["test"] * 4)
    write(tmp_path, paths[0], paths[1].replace("labelIds", "color"), lambda x: COLOURS[x])
    write(tmp_path, *paths, lambda x: np.uint8([4, 7, 26])[x])
    sources = opened(tmp_path, ("train", "test"), num_classes=19)
    assert_holds(sources, np.array([IGNORED, 0, 13])[MASKS])
    assert (sources[1].split, sources[1].class_names[13]) == ("val", "car")


@pytest.mark.parametrize("start", ["{split}/", ""])
def test_cityscapes_by_patterns_is_the_benchmark(tmp_path, start, capsys):
    paths = "a/{split}/{i}_leftImg8bit.png", "b/{split}/{i}_gtFine_labelIds.png"
    write(tmp_path, *paths, splits=["test"] * 4)
    write(tmp_path, *paths, lambda x: np.uint8([4, 7, 26])[x])
    patterns = {"images": f"a/{start}*_leftImg8bit.png", "masks": f"b/{start}*_gtFine_labelIds"}
    sources = opened(tmp_path, ("train", "test"), **patterns)
    assert_holds(sources, np.array([IGNORED, 0, 13])[MASKS])
    assert "Left out the split 'test', whose masks are only" in capsys.readouterr().err


def test_cityscapes_by_patterns_keeps_a_test_split_that_has_labels(tmp_path):
    paths = "a/{split}/{i}.png", "b/{split}/{i}_gtFine_labelIds.png"
    write(tmp_path, *paths, lambda x: np.uint8([4, 7, 26])[x], ["train"] * 2 + ["test"] * 2)
    patterns = {"images": "a/{split}/*", "masks": "b/{split}/*_gtFine_labelIds"}
    assert_holds(opened(tmp_path, ("train", "test"), **patterns), np.array([IGNORED, 0, 13])[MASKS])


def test_other_masks_under_the_names_of_ade20k_are_read_as_they_are(tmp_path):
    paths = (x + "/{split}/ADE_val_{i}.png" for x in ("images", "annotations"))
    write(tmp_path, *paths, splits=["training"] * 2 + ["validation"] * 2)
    assert_holds(opened(tmp_path))
    assert_holds(opened(tmp_path, num_classes=3))
    for settings in ({}, {"first_label": 1, "ignore_label": 0}):
        assert_holds(opened(tmp_path, num_classes=150, **settings), np.array(MASKS, int) - 1)


@pytest.mark.parametrize("above", ["VOC2012", "downloads"])
@pytest.mark.parametrize(("name", "last"), [("2008_00{i}", "tvmonitor"), ("leaf{i}", "20")])
def test_pascal_voc_is_known_by_its_files_and_not_by_its_place(tmp_path, above, name, last):
    root, ramp = tmp_path / above / "set", np.resize(np.arange(21, dtype=np.uint8), (24, 32))
    write(root, f"JPEGImages/{name}.jpg", f"SegmentationClass/{name}.png", lambda _: ramp)
    assert opened(root)[0].class_names[-1] == last
    assert (
        opened(root, images="JPEGImages/*", masks="SegmentationClass/*")[0].class_names[-1] == last
    )


def test_list_of_names_is_utf_8_or_in_the_encoding_given(tmp_path):
    write(tmp_path, "JPEGImages/été{i}.jpg", "SegmentationClass/été{i}.png")
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (lists / "train.txt").write_text("été0\nété1", "cp1252")
    (lists / "val.txt").write_text("été2\nété3", "cp1252")
    assert "`encoding`" in refusal(tmp_path)
    assert_holds(opened(tmp_path, encoding="cp1252"))


@pytest.mark.parametrize("blank", [0, 255])
def test_blank_test_masks_are_no_test_split(tmp_path, blank):
    expected = write_folder(tmp_path, [(24, 32)] * 4, splits=["train"])
    write_folder(tmp_path, splits=["test"], encode=lambda x: np.full_like(x, blank))
    train, held_out = opened(tmp_path, ("train", "test"))
    np.testing.assert_array_equal(classes(held_out) + classes(train), expected)


def test_stored_run_keeps_its_training_split_beside_blank_test_masks(tmp_path):
    write_folder(tmp_path, splits=["train"])
    write_folder(tmp_path, splits=["test"], encode=np.zeros_like)
    assert len(opened(tmp_path, ("train", "test"), is_stored=True)[0].records) == 2
    write_folder(tmp_path, splits=["val"])
    assert opened(tmp_path, ("train", "test"), is_stored=True)[1].split == "val"


def test_splits_in_the_names_of_files_are_kept_apart(tmp_path):
    write(tmp_path, "images/{split}_{i}.png", "masks/{split}_{i}.png")
    assert_holds(opened(tmp_path))
    assert [len(x.records) for x in opened(tmp_path, is_stored=True)] == [3, 1]


def test_groups_with_their_own_images_and_masks_are_one_set(tmp_path):
    write(tmp_path, "{split}/images/{i}.png", "{split}/masks/{i}_gt.png", splits="aabb")
    train, held_out = opened(tmp_path)
    np.testing.assert_array_equal(classes(held_out) + classes(train), MASKS)


@pytest.mark.parametrize("path", ["{kind}/{{split}}/{{i}}.png", "{{split}}/{kind}/{{i}}.png"])
@pytest.mark.parametrize(
    ("folders", "counts"), [(("train_station", "zoo"), [3, 1]), (("train2017", "val2017"), [2, 2])]
)
def test_word_in_one_folder_s_name_makes_no_split(tmp_path, path, folders, counts):
    write(tmp_path, *(path.format(kind=x) for x in ("images", "masks")), splits=sorted(folders * 2))
    assert [len(x.records) for x in opened(tmp_path)] == counts


def test_only_a_stored_run_may_have_two_images_with_one_mask(tmp_path):
    write(tmp_path, "images/{split}/{i}.png", "masks/{split}/{i}.png")
    save(COLOURS[MASKS[0]], tmp_path / "images/train/0.jpg")
    assert "have one mask" in refusal(tmp_path)
    train, _ = opened(tmp_path, is_stored=True)
    assert train.paths == [f"images/train/{x}" for x in ("0.jpg", "0.png", "1.png")]


def test_order_of_pairs_is_that_of_stored_runs(tmp_path):
    for name in ("a/x", "b", "c/x"):
        write(tmp_path, f"images/{name}.png", f"masks/{name}.png")
    (plain,), (by_pattern,) = (
        opened(tmp_path, ["all"], **x) for x in ({}, {"images": "images/*", "masks": "masks/*"})
    )
    assert plain.paths == ["images/b.png", "images/a/x.png", "images/c/x.png"]
    assert by_pattern.paths == ["images/a/x.png", "images/b.png", "images/c/x.png"]


def test_pets_count_from_one(tmp_path):
    write(tmp_path, "images/pug_{i}.jpg", "annotations/trimaps/pug_{i}.png", lambda x: x + 1)
    (tmp_path / "annotations/trainval.txt").write_text("pug_0 26 2 17\npug_1 26 2 17\n")
    (tmp_path / "annotations/test.txt").write_text("pug_2 26 2 17\npug_3 26 2 17\n")
    assert_holds(sources := opened(tmp_path, ("train", "test")))
    assert sources[0].class_names == ("pet", "background", "border")


@pytest.mark.parametrize("top", ["", "unpacked/train_data"])
@pytest.mark.parametrize("mask", ["{split}/{i}_mask.png", "{split}/{i}.png"])
def test_masks_beside_their_images(tmp_path, top, mask):
    write(tmp_path / top, "{split}/{i}.jpg", mask)
    assert_holds(opened(tmp_path))
    masks = mask.replace("{split}/{i}", "*")
    assert_holds(opened(tmp_path, images="*.jpg", masks=masks))


def test_unknown_layout_opens_by_the_patterns_that_its_error_prints(tmp_path):
    write(tmp_path, "photos/{split}/deep/{i}.JPG", "truth/{split}/deep/{i}.png")
    patterns = dict(re.findall(r"`(\w+)`='(.*?)'", refusal(tmp_path)))
    assert_holds(opened(tmp_path, **patterns))
    assert "Give both" in refusal(tmp_path, images="photos/*")
    assert "fits 'nothing/*'" in refusal(tmp_path, images="photos/*", masks="nothing/*")
    assert "must be the same text" in refusal(tmp_path, images="photos/*", masks="truth/val/*")


def test_test_images_without_masks_give_way_to_a_held_out_tenth(tmp_path):
    expected = write_folder(tmp_path, [(24, 32)] * 4, splits=["train"])
    save(COLOURS[MASKS[0]], tmp_path / "images/test/a/b.png")
    train, held_out = opened(tmp_path, ("train", "test"))
    np.testing.assert_array_equal(classes(held_out) + classes(train), expected)
    assert len(opened(tmp_path, ("train", "train[:1]"))[0].records) == 4


@pytest.mark.parametrize(("values", "expected"), [((1, 2, 3), (0, 1, 2)), ((0, 1, 3), (-1, 0, 2))])
def test_advice_on_labels_from_one_gives_the_right_classes(tmp_path, values, expected):
    write(
        tmp_path, "images/{split}/{i}.png", "masks/{split}/{i}.png", lambda x: np.uint8(values)[x]
    )
    advice = dict(re.findall(r"`(\w+)`=(\d)", refusal(tmp_path, num_classes=3)))
    settings = {key: int(x) for key, x in advice.items()}
    assert_holds(opened(tmp_path, num_classes=3, **settings), np.array(expected)[MASKS])


@pytest.mark.parametrize("factor", [1, 257])
@pytest.mark.parametrize("kind", ["png", "tif"])
def test_16_bit_colour_keeps_its_labels(tmp_path, kind, factor):
    write(tmp_path, "images/{split}/{i}.png", "masks/{split}/{i}." + kind)
    for path, mask in zip(sorted(tmp_path.glob("masks/*/*")), MASKS, strict=True):
        deep = np.dstack([factor * mask.astype(np.uint16)] * 3)
        path.write_bytes(imagecodecs.png_encode(deep)) if kind == "png" else tifffile.imwrite(
            path, deep
        )
    assert_holds(opened(tmp_path))


def test_stencil_that_its_object_fills_is_all_foreground(tmp_path):
    def stencil(x):
        return np.dstack([np.zeros_like(x)] * 3 + [(x > 0) * np.uint8(255)])

    write(tmp_path, "images/{split}/{i}.png", "masks/{split}/{i}.png", stencil)
    save(stencil(MASKS[3] + 1), tmp_path / "masks/val/3.png")
    assert_holds(opened(tmp_path), np.array([*MASKS[:3], MASKS[3] + 1]) > 0)


def test_grey_mask_that_an_optimiser_gave_a_palette_keeps_its_levels(tmp_path):
    write(tmp_path, "images/{split}/{i}.png", "masks/{split}/{i}.png")
    levels = np.uint8([[0] * 3, [2] * 3])
    save(with_palette(MASKS[3] % 2, levels), tmp_path / "masks/val/3.png")
    assert_holds(opened(tmp_path), [*MASKS[:3], MASKS[3] % 2 * 2])
    (alone,) = opened(tmp_path, ["val[1:]"])
    np.testing.assert_array_equal(classes(alone), [MASKS[3] % 2 * 2])


def turn(path, orientation, quarters):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    with Image.open(path) as image:
        stored = np.rot90(np.asarray(image), quarters)
    save(stored, path, exif=exif)


@pytest.mark.parametrize("drawn", ["upright", "stored"])
def test_mask_of_a_turned_photo_is_asked_about_unless_a_size_tells(tmp_path, drawn):
    write(tmp_path, "images/{split}/{i}.png", "masks/{split}/{i}.png")
    turn(tmp_path / "images/train/0.png", 3, 2)
    save(np.rot90(MASKS[0], 2 * (drawn == "stored")), tmp_path / "masks/train/0.png")
    assert "EXIF orientation 3" in refusal(tmp_path)
    assert_holds(opened(tmp_path, mask_orientation=drawn))

    turn(tmp_path / "images/val/2.png", 6, 1)
    save(np.rot90(MASKS[2], drawn == "stored"), tmp_path / "masks/val/2.png")
    assert_holds(opened(tmp_path))
