"""Labels in a CSV file, and folders that only look like classes."""

import pytest

from shiftjax.errors import UsageError
from shiftjax.tasks.classification.data import class_matching, datasets
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from tests.tasks.classification.test_class_folders import touch

LABELS = {"000.jpg": "cat", "001.jpg": "café", "002.jpg": "cat"}
CLEAN = "file,label\n000.jpg,cat\n001.jpg,café\n002.jpg,cat\n"


def read(root, text, encoding="utf-8", columns=None):
    touch(root, {"images": 3})
    (root / "labels.csv").write_bytes(text.encode(encoding))
    (source,) = datasets.open_sources(
        f"{root}/labels.csv", None, None, LabelOptions(**columns or {})
    )
    return {x["image"].rpartition("/")[2]: source.class_names[x["label"]] for x in source.records}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", ";") + ";\n;\n", "cp1252"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("Our pets\n\n" + CLEAN.replace(",", " , "), "utf-8"),
        ("Photo,Animal\n" + CLEAN, "utf-8"),
        (CLEAN.partition("\n")[2], "utf-8"),
        (CLEAN.replace("\n0", "\nC:\\data\\images\\0"), "utf-8"),
        (CLEAN.replace("\n0", "\ndata/images/0"), "utf-8"),
        ("file,label,set\n000.jpg,cat,A\n001.jpg,café,B\n002.jpg,cat,A\n", "utf-8"),
        ("id,breed\n0,cat\n1,café\n2,cat\n", "utf-8"),
        (",Label,age,path\n0,cat,3,002.jpg\n1,café,4,001.jpg\n2,cat,5,images/000.jpg\n", "utf-8"),
    ],
)
def test_table_as_spreadsheets_save_it(tmp_path, text, encoding):
    if encoding.startswith("utf-8"):
        assert read(tmp_path, text, encoding) == LABELS
    else:
        with pytest.raises(UsageError, match="name its `encoding`"):
            read(tmp_path, text, encoding)
    assert read(tmp_path, text, encoding, {"encoding": encoding}) == LABELS


@pytest.mark.parametrize(
    ("encoding", "label"), [("utf-8", "猫"), ("gbk", "狗"), ("cp1251", "кот"), ("utf-16-le", "x")]
)
def test_label_keeps_its_letters_or_the_encoding_is_asked_for(tmp_path, encoding, label):
    text = CLEAN.replace("café", label)
    if encoding != "utf-8":
        with pytest.raises(UsageError, match="`encoding`"):
            read(tmp_path, text, encoding)
    given = {} if encoding == "utf-8" else {"encoding": encoding}
    assert read(tmp_path, text, encoding, given)["001.jpg"] == label


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "007.jpg,cat\n", "Line 5 .* names '007.jpg', which is no image"),
        (CLEAN.replace("000.jpg", "first"), "Line 2 .* names 'first'"),
        (CLEAN.replace("café", "#N/A"), "Leave a missing label's cell empty"),
        (CLEAN + "000.jpg,café\n", "Lines 2 and 5 .* disagree"),
        (CLEAN.replace("2.jpg,cat", "2.jpg,Cat"), "the labels 'Cat' and 'cat'"),
        (CLEAN.replace("2.jpg,cat", "2.jpg,cat."), "the labels 'cat' and 'cat.'"),
        (CLEAN.replace("2.jpg,cat", "2.jpg,\uff43at"), "Spell them alike"),
        ("file,label,x\n000,a,train\n001,b,train.\n002,a,test\n", "the splits 'train' and"),
        (CLEAN.replace("café", "n/a"), "Leave a missing label's cell empty"),
        (CLEAN.replace("café", "tench, Tinca"), "Line 3 .* more cells than the header"),
        ("name,label\nTom,cat\n", "one that names images"),
    ],
)
def test_doubtful_table_is_refused(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text)


def test_one_of_several_columns_is_asked_for(tmp_path):
    text = "file,kind,age\n000.jpg,cat,1\n001.jpg,café,2\n002.jpg,cat,3\n"
    with pytest.raises(UsageError, match="Set `label_column` to one of: kind, age"):
        read(tmp_path, text)
    assert read(tmp_path, text, columns={"label_column": "kind"}) == LABELS


def test_column_of_splits(tmp_path):
    touch(tmp_path, {"images": 3})
    rows = "file,label,split\n000.jpg,a,train\n001.jpg,b,Train\n002.jpg,b,test\n"
    (tmp_path / "x.csv").write_text(rows)
    train, test = datasets.open_sources(str(tmp_path / "x.csv"), ["train", "test"])
    assert (len(train.records), list(test.file_names)) == (2, ["images/002.jpg"])


def table(root, head, values, splits=("train", "test"), **columns):
    """Opens twelve images with a third of them for each value, and returns each split's numbers."""
    touch(root, {"images": 12})
    rows = [f"{i:03}.jpg,{'ab'[i % 2]},{values[i // 4]}" for i in range(12)]
    (root / "x.csv").write_text("\n".join([f"file,label,{head}", *rows]))
    found = datasets.open_sources(str(root / "x.csv"), splits, None, LabelOptions(**columns))
    return [{int(x[-7:-4]) // 4 for x in y.file_names} for y in found]


@pytest.mark.parametrize(
    "values", [("train", "dev", "test"), ("Training", "extra", "PublicTest"), ("train", "x", "val")]
)
def test_splits_are_found_under_any_heading(tmp_path, values, capsys):
    assert table(tmp_path, "usage", values) == [{0}, {2}]
    assert f"Left out the split(s) {values[1]!r}" in capsys.readouterr().err


@pytest.mark.parametrize(("head", "held"), [("split", "later"), ("usage", "dev"), ("x", "Eval")])
def test_split_of_another_name_is_found_beside_train(tmp_path, head, held):
    assert table(tmp_path, head, ("train", "train", held), ("train", held)) == [{0, 1}, {2}]


def test_captions_are_no_splits(tmp_path):
    touch(tmp_path, {"images": 12})
    captions = ["a train", "a test", *"abcdefghij"]
    rows = [f"{i:03}.jpg,{'ab'[i % 2]},{x}" for i, x in enumerate(captions)]
    (tmp_path / "x.csv").write_text("\n".join(["file,label,caption", *rows]))
    found = datasets.open_sources(str(tmp_path / "x.csv"), ["train", "test"])
    assert [len(x.records) for x in found] == [10, 2]


@pytest.mark.parametrize(("head", "values"), [("split", ["test"] * 3), ("is_valid", "001")])
def test_table_is_evaluated_whole_if_it_names_no_other_split(tmp_path, head, values):
    assert table(tmp_path, head, values, None) == [{0, 1, 2}]


@pytest.mark.parametrize(
    ("head", "values", "trained"),
    [
        ("split", ("train", "dev", "test"), {0}),
        ("usage", ("train", "train", "test"), {0, 1}),
        ("usage", ("train", "dev", "test"), {0, 1, 2}),
        ("usage", ("train", "", "test"), {0, 1, 2}),
        ("is_valid", "001", {0, 1, 2}),
        ("", "abc", {0, 1, 2}),
    ],
)
def test_literal_table_has_only_plain_splits(tmp_path, head, values, trained):
    assert table(tmp_path, head, values, literal=True)[0] == trained


def test_name_of_the_table_tells_images_of_one_name_apart(tmp_path):
    touch(tmp_path, {"cats": 2, "dogs": 2})
    (tmp_path / "dogs_labels.csv").write_text("000,#pug\n001,#collie")
    (source,) = datasets.open_sources(str(tmp_path / "dogs_labels.csv"), None)
    assert sorted(source.file_names) == ["dogs/000.jpg", "dogs/001.jpg"]


@pytest.mark.parametrize("head", ["is_valid", "partition", "Train", "data split"])
def test_column_that_may_give_the_splits_is_asked_about(tmp_path, head):
    with pytest.raises(UsageError, match=f"{head!r}.*`split_column`"):
        table(tmp_path, head, "001")
    assert table(tmp_path, head, "001", ("0", "1"), split_column=head) == [{0, 1}, {2}]
    assert table(tmp_path, head, "001", split_column="ignore")[0] == {0, 1, 2}


@pytest.mark.parametrize(
    ("folders", "labels", "split"),
    [
        (("train", "test"), "abab", "test"),
        (("train", "test"), "abac", "test"),
        (("invalid", "valid"), "aabb", "val"),
    ],
)
def test_paths_give_the_splits_unless_they_are_the_classes(tmp_path, folders, labels, split):
    touch(tmp_path, dict.fromkeys(folders, 2))
    names = [f"{folder}/00{i}.jpg" for folder in folders for i in (0, 1)]
    (tmp_path / "x.csv").write_text("\n".join(map(",".join, zip(names, labels, strict=True))))
    train, held = datasets.open_sources(str(tmp_path / "x.csv"), ["train", "test"])
    assert held.split == split
    assert {x["label"] for x in train.records} == {0, 1}
    assert (sorted(held.file_names) == names[2:]) == (split == "test")


@pytest.mark.parametrize(("label", "message"), [("a b", "only one"), ("NA", "cell empty")])
def test_several_labels_or_none_are_no_class(tmp_path, label, message):
    touch(tmp_path, {"images": 4})
    (tmp_path / "x.csv").write_text(f"000,a\n001,a\n002,b\n003,{label}\n")
    with pytest.raises(UsageError, match=message):
        datasets.open_sources(str(tmp_path / "x.csv"), ["train", "test"])


def test_splits_are_not_learnt_as_classes(tmp_path):
    touch(tmp_path, {"images": 4})
    (tmp_path / "x.csv").write_text("id,split\n000,train\n001,train\n002,test\n003,test\n")
    with pytest.raises(UsageError, match="labels test, train, which are splits"):
        datasets.open_sources(str(tmp_path / "x.csv"), ["train", "test"])


@pytest.mark.parametrize("key", ["label_column", "split_column", "encoding"])
def test_setting_for_a_table_is_refused_for_a_folder(tmp_path, key):
    touch(tmp_path, {"a": 2, "b": 2})
    with pytest.raises(UsageError, match=f"`{key}` is for a CSV file"):
        datasets.open_sources(str(tmp_path), ["train", "test"], None, LabelOptions(**{key: "x"}))


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["images", "masks"], "--config=segmentation"),
        (["train/images", "train/masks", "val/images", "val/masks"], "--config=segmentation"),
        (["Images", "Ground Truth"], "--config=segmentation"),
        (["train_images", "train_masks"], "--config=segmentation"),
        (["train", "dev"], "splits and not classes"),
        (["train", "test"], "give that file as `name`"),
        (["train_images", "test_images"], "give that file as `name`"),
        (["train", "test", "sample"], "splits and not classes"),
    ],
)
def test_folders_that_are_no_classes_are_refused(tmp_path, folders, message):
    touch(tmp_path, dict.fromkeys(folders, 3))
    (tmp_path / "train.csv").touch()
    with pytest.raises(UsageError, match=message):
        datasets.open_sources(str(tmp_path), ["train", "test"])


@pytest.mark.parametrize("unlabelled", ["test", "test/images", "test/test/unknown"])
def test_unlabelled_test_folder_is_left_out_at_any_depth(tmp_path, unlabelled, capsys):
    touch(tmp_path, {"train/cat": 5, "train/dog": 5, unlabelled: 4})
    _, held_out = datasets.open_sources(str(tmp_path), ["train", "test"])
    assert (held_out.split, len(held_out.records)) == ("val", 2)
    assert f"4 image(s) in no class of a split: {tmp_path}/{unlabelled}/" in capsys.readouterr().err


def test_timm_numbers_classes_naturally_and_without_case():
    logits, _ = class_matching.match(["B10", "B9", "a"], ["0", "1", "2"], 3)
    assert logits == [2, 1, 0]


def test_whole_numbers_that_pandas_wrote_as_floats_are_the_models_classes():
    assert class_matching.match(["3.0", "10.0"], ["10", "3", "7"], 3) == ([1, 0], "")
