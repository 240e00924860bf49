"""Folders of class subfolders, as people have them."""

import collections
import pickle
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from shiftjax.data import listing
from shiftjax.data.pixels import check_images
from shiftjax.data.source import BUNDLED
from shiftjax.errors import UsageError
from shiftjax.tasks.classification.data import datasets
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from shiftjax.tasks.segmentation.data import sources as mask_sources
from shiftjax.tasks.segmentation.data.labels import Labelling
from tests.support.folders import blocks, save, write_folder
from tests.support.sources import open_source


def touch(root, counts):
    """Opening a folder reads no image, so empty files do. `counts` gives each folder's number."""
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            (root / folder / f"{i:03}.jpg").touch()
    return root


def opened(root, *splits):
    return datasets.open_sources(str(root), splits or ("train", "test"))


def census(source):
    return collections.Counter(source.class_names[x["label"]] for x in source.records)


def paths(source):
    return [x["image"] for x in source.records]


@pytest.mark.parametrize("name", ["val", "valid", "validation", "test", "Test"])
def test_evaluation_split_is_found_and_an_absent_class_slides_no_ids(tmp_path, name, capsys):
    touch(tmp_path, {"train/a": 2, "train/b": 2, "train/c": 2, f"{name}/a": 1, f"{name}/c": 1})
    train, held = opened(tmp_path)
    assert (held.split, held.class_names, len(train.records)) == (name, ("a", "b", "c"), 6)
    assert {Path(x["image"]).parent.name: x["label"] for x in held.records} == {"a": 0, "c": 2}
    assert (
        capsys.readouterr().err
        == f"Found 6 train and 2 {name} images of 3 classes in {tmp_path}.\n"
    )
    assert list(open_source(str(tmp_path), "test").records) == list(held.records)


@pytest.mark.parametrize("inside", ["", "train/", "archive/photos/", "archive/train/"])
def test_without_a_split_a_tenth_of_each_class_is_held_out(tmp_path, inside, capsys):
    counts = {"big": 50, "pair": 2, "single": 1}
    train, held = opened(touch(tmp_path, {inside + name: x for name, x in counts.items()}))
    assert (held.split, census(held)) == ("val", {"big": 5, "pair": 1})
    assert census(train) == {"big": 45, "pair": 1, "single": 1}
    assert len({*paths(train), *paths(held)}) == 53
    assert "held out" in capsys.readouterr().err
    # Pinned: another draw would move trained images into the evaluation of a resumed run.
    assert [Path(x).stem for x in paths(held) if "/big/" in x] == [
        "028",
        "011",
        "010",
        "041",
        "002",
    ]
    assert paths(opened(tmp_path, "train")[0]) == paths(train)


def test_slices_hold_every_class_in_proportion(tmp_path):
    first, rest = opened(touch(tmp_path, {"a": 60, "b": 30, "c": 10}), "train[:90%]", "train[90%:]")
    assert (census(first), census(rest)) == ({"a": 54, "b": 27, "c": 9}, {"a": 6, "b": 3, "c": 1})
    assert not set(paths(first)) & set(paths(rest))


def test_photos_of_trains_are_a_class_and_subfolders_belong_to_theirs(tmp_path):
    touch(tmp_path, {"train": 3, "train/steam": 1, "test tube": 2, "car/2020/may": 2, "car": 1})
    assert census(opened(tmp_path, "train", "train")[0]) == {"train": 4, "test tube": 2, "car": 3}


def test_what_is_left_out_is_announced(tmp_path, capsys):
    touch(tmp_path, {"train/a": 2, "train/b": 0, "train/c": 2, "train": 1, "test": 3, "plots": 1})
    (tmp_path / "train/a/raw.CR2").touch()
    train, held = opened(tmp_path)
    assert (train.class_names, held.split) == (("a", "c"), "val")
    (said,) = capsys.readouterr().err.splitlines()
    for part in ("train/b.", "5 image(s)", "train/000.jpg", "test/000.jpg", "plots/000", "raw.CR2"):
        assert part in said


def test_fingerprint_follows_the_files_and_not_their_circumstances(tmp_path, monkeypatch):
    def marks(root):
        return [
            (x.fingerprint, x.class_names, [y["label"] for y in x.records]) for x in opened(root)
        ]

    counts = {"été/où ça": 6, "été/oz": 6, "fox": 9}
    clean = marks(touch(tmp_path / "clean", counts))
    mac = touch(tmp_path / "mac/x", {unicodedata.normalize("NFD", k): x for k, x in counts.items()})
    touch(mac, {"../__MACOSX/x/fox": 2, "__MACOSX": 2, ".ipynb_checkpoints": 1, "fox/@eaDir": 1})
    for litter in (".DS_Store", "fox/._000.jpg", "fox/Thumbs.db"):
        (mac / litter).touch()
    (mac / "fox/loop").symlink_to(mac)
    list_tree = listing.list_tree
    monkeypatch.setattr(
        listing, "list_tree", lambda x: {k: v[::-1] for k, v in reversed(list_tree(x).items())}
    )
    assert marks(mac.parent) == clean
    (mac / "fox/000.jpg").rename(mac / "fox/000.PNG")
    renamed = marks(mac)
    assert renamed != clean
    assert [x[1:] for x in renamed] == [x[1:] for x in clean]


def test_folder_is_found_in_data_dir_here_and_at_home(tmp_path, monkeypatch):
    root = touch(tmp_path / "sets/cifar10", {"a": 2, "b": 2})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = paths(opened(root)[0])
    for name, data_dir in [("cifar10", "~/sets"), ("sets/cifar10/", "x"), ("~/sets/cifar10", "x")]:
        assert paths(open_source(name, "train", data_dir)) == expected


PAIR = {"train/cat": 2, "train/dog": 2}


@pytest.mark.parametrize(
    ("counts", "splits", "message"),
    [
        ({"": 3}, (), "has no class folders"),
        ({"train": 3, "val": 3}, (), "splits and not classes"),
        (PAIR | {"val": 3}, (), "val has no class folders"),
        (PAIR | {"val/cats": 1}, (), "'cats' in .*val has no training images. Did you mean 'cat'"),
        ({"cat": 3, "dog": 0}, (), "only the class 'cat'"),
        ({"cat": 1, "dog": 1}, (), "needs two images of a class"),
        ({"cat": 0}, (), "has no images"),
        ({}, (), "There is no folder"),
        (PAIR | {"val2014/cat": 1, "val2017/cat": 1}, (), "'test'.* Check `splits`"),
        (PAIR | {"test/cat": 1}, ("train", "val"), "Unknown split 'val'"),
        (PAIR | {"val/cat": 1}, ("train", "test", "val"), "would share"),
        (PAIR, ("train[:0]",), "is empty"),
        (PAIR, ("train[5",), "is no slice"),
    ],
)
def test_mistake_gets_one_line(tmp_path, counts, splits, message):
    with pytest.raises(UsageError, match=message):
        opened(touch(tmp_path / "set", counts), *splits)


def test_shared_images_are_never_silent(tmp_path, capsys):
    opened(touch(tmp_path, PAIR), "train", "train[:2]")
    assert "overlap" in capsys.readouterr().err
    (tmp_path / "val").symlink_to("train")
    with pytest.raises(UsageError, match="would share"):
        opened(tmp_path)


def test_heic_photos_are_kept_or_refused_but_never_dropped(tmp_path, monkeypatch):
    (touch(tmp_path, PAIR) / "train/cat/IMG_1.HEIC").touch()
    assert sum(len(x.records) for x in opened(tmp_path)) == 5
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UsageError, match=r'IMG_1.HEIC: .*pip install "\.\[heic\]"'):
        opened(tmp_path)


@pytest.mark.parametrize("kind", ["jpg", "png", "webp", "tiff", "gif"])
def test_early_check_names_a_cut_file_but_allows_a_trailer(tmp_path, kind):
    for name in ("a/0", "b/0"):
        save(blocks(128, 128, 0)[0], path := tmp_path / f"{name}.{kind}")
    source, whole = opened(tmp_path, "train", "train")[0], path.read_bytes()
    path.write_bytes(whole + b"from the phone's maker")
    check_images(source)
    path.write_bytes(whole[: len(whole) * 3 // 4])
    with pytest.raises(UsageError, match=f"b/0.{kind}.*`skip_unreadable`"):
        check_images(source)


def test_early_check_is_bounded_and_decodes_no_whole_jpeg(tmp_path, monkeypatch):
    source = opened(touch(tmp_path, {"a": 20, "b": 20}))[0]
    monkeypatch.setattr("shiftjax.data.pixels._MOST_LOCAL", 5)
    with pytest.raises(UsageError, match=" 4 more cannot be read"):
        check_images(source)
    for path in paths(source):
        Image.new("RGB", (8, 8)).save(path)
    monkeypatch.delattr("shiftjax.data.pixels.read_image")
    check_images(source)


def test_segmentation_shares_the_litter_and_has_a_fingerprint(tmp_path):
    def mark(root):
        return mask_sources.open_sources(str(root), ["train"], None, Labelling())[0].fingerprint

    write_folder(tmp_path / "first")
    moved = shutil.copytree(tmp_path / "first", tmp_path / "moved")
    touch(moved, {"images/train/__MACOSX": 1})
    assert mark(moved) == mark(tmp_path / "first")
    save(blocks(24, 32, seed=5)[1], moved / "masks/train/00.png")
    assert mark(moved) != mark(tmp_path / "first")


@pytest.mark.slow
def test_workers_read_records_without_tfds(tmp_path, data_dir):
    both = [
        opened(touch(tmp_path, PAIR))[0],
        open_source(BUNDLED, "test", data_dir),
    ]
    code = (
        "import pickle, sys; from shiftjax.tasks.classification.data import datasets;"
        "read = [x.records[1] for x in pickle.load(sys.stdin.buffer)];"
        "print((read, 'tensorflow_datasets' in sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(both))
    assert printed.decode().strip() == repr(([x.records[1] for x in both], False))


def test_splits_with_a_prefix_are_no_classes_and_may_be_wrapped_twice(tmp_path):
    touch(tmp_path, {f"{x}/{x}/{name}": 2 for x in ("seg_train", "seg_test") for name in "abc"})
    found = opened(tmp_path)
    assert [x.split for x in found] == ["seg_train", "seg_test"]
    assert [*map(paths, found)] == [*map(paths, opened(tmp_path, "seg_train", "seg_test"))]
    for source in found:
        assert census(source) == {"a": 2, "b": 2, "c": 2}
        assert all(Path(path).exists() for path in paths(source))


def files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("{}/train/{}.jpg", "{}/test/{}.jpg"),
        ("{}/{}.jpg", "{}/val/{}.jpg"),
        ("{}/train_{}.jpg", "{}/test_{}.jpg"),
        ("TrainSet/{}/{}.jpg", "TestSet/{}/{}.jpg"),
        ("train/{}/{}.jpg", "val2017/{}/{}.jpg"),
    ],
)
def test_test_images_are_never_trained_on(tmp_path, train, test):
    expected = [{x.format(name, i) for name in "ab" for i in range(3)} for x in (train, test)]
    found = opened(files(tmp_path, set.union(*expected)))
    assert [{x.removeprefix(f"{tmp_path}/") for x in paths(y)} for y in found] == expected
    assert [census(x) for x in found] == [{"a": 3, "b": 3}] * 2


@pytest.mark.parametrize(
    ("photo", "masks"),
    [
        ("images/{}.png", ["masks/{}.png"]),
        ("img_{}.jpg", ["GT/mask_{}.png"]),
        ("scan ({}).png", ["scan ({})_mask.png", "scan ({})_mask_1.png"]),
        ("with_mask_{}.jpg", []),
    ],
)
def test_masks_within_a_class_are_no_photos(tmp_path, photo, masks, capsys):
    files(tmp_path, [f"{x}/{y.format(i)}" for x in "ab" for y in (photo, *masks) for i in (0, 1)])
    (source,) = opened(tmp_path, "all")
    assert paths(source) == [f"{tmp_path}/{x}/{photo.format(i)}" for x in "ab" for i in (0, 1)]
    assert (f"Left out {4 * len(masks)} mask(s)" in capsys.readouterr().err) == bool(masks)


def test_slice_alone_is_what_it_was_beside_the_training_slice(tmp_path):
    _, held = opened(touch(tmp_path, {"a": 30, "b": 30}), "train[:90%]", "train[90%:]")
    assert paths(opened(tmp_path, "train[90%:]")[0]) == paths(held)


def test_kinds_of_train_are_classes(tmp_path):
    touch(tmp_path, {"bullet_train/red": 2, "steam_train/old": 2, "crash_test": 2})
    assert opened(tmp_path)[0].class_names == ("bullet_train", "crash_test", "steam_train")


@pytest.mark.parametrize(
    ("counts", "classes", "sizes"),
    [
        ({"train/a": 3, "train/b": 3, "TestSet/a": 3}, ("a", "b"), [4, 2]),
        ({"a/train": 3, "a/test": 3, "b/images": 3, "b/masks": 3}, ("a", "b"), [10, 2]),
        ({"TrainStation": 3, "TestTube": 3}, ("TestTube", "TrainStation"), [4, 2]),
    ],
)
def test_literal_folder_has_only_plain_splits_and_no_masks(tmp_path, counts, classes, sizes):
    root, options = str(touch(tmp_path, counts)), LabelOptions(literal=True)
    found = datasets.open_sources(root, ["train", "test"], None, options)
    assert (found[0].class_names, [len(x.records) for x in found]) == (classes, sizes)


def test_loose_images_that_only_hint_at_a_split_are_left_out(tmp_path, capsys):
    assert opened(touch(tmp_path, PAIR | {"val_images": 3}))[1].split == "val"
    assert "3 image(s) in no class" in capsys.readouterr().err


@pytest.mark.parametrize("splits", [None, ["all"]])
def test_folder_without_classes_is_read_whole(tmp_path, splits, capsys):
    files(tmp_path, ["1.jpg", "2.jpg", "more/3.jpg", "4.CR2"])
    (source,) = datasets.open_sources(str(tmp_path), splits)
    assert (list(source.file_names), source.class_names) == (["1.jpg", "2.jpg", "more/3.jpg"], ())
    assert f"Left out 1 file(s) of other kinds: {tmp_path}/4.CR2" in capsys.readouterr().err


def test_images_beside_a_wrapping_folder_are_reported(tmp_path, capsys):
    opened(touch(tmp_path, {"": 1, "set/a": 2, "set/b": 2}))
    assert f"1 image(s) in no class of a split: {tmp_path}/000.jpg" in capsys.readouterr().err
