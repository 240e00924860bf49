"""TFDS sets and TFRecord folders: reading them, and `shiftjax prepare`."""

import gzip
import pickle
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from shiftjax.cli import prepare
from shiftjax.data.source import BUNDLED
from shiftjax.data.tfds import tfds_build, tfrecord_index
from shiftjax.errors import UsageError
from shiftjax.images import read_image
from shiftjax.tasks.classification.data import datasets
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from tests.support.record_files import write_set, write_shard
from tests.support.sources import open_source

NAME = "like_imagenet"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    write_set(data_dir := tmp_path_factory.mktemp("sets"))
    return str(data_dir)


def reds_and_labels(source):
    records = pickle.loads(pickle.dumps(source.records))
    return [(read_image(x["image"]).getpixel((0, 0))[0], x["label"]) for x in records]


def run_the_named_command(*arguments):
    with pytest.raises(UsageError) as caught:
        open_source(*arguments)
    prepare.run(shlex.split(re.search("`shiftjax prepare (.*?)`", str(caught.value))[1]))


def test_labelled_split_stands_in_for_an_unlabelled_one(prepared, capsys):
    train, held = datasets.open_sources(NAME, ["train", "test[:5]"], prepared)
    assert sorted(reds_and_labels(train)) == [(i, i % 3) for i in range(12)]
    assert set(train.records[0]) == {"image", "label"}
    assert held.split == "validation[:5]"
    assert held.fingerprint == "like_imagenet/1.0.0 validation[:5], 5 examples"
    assert "'validation[:5]' stands in" in capsys.readouterr().err


def test_splits_that_would_silently_share_images_are_refused(prepared):
    datasets.open_sources(NAME, ["test[:3]", "validation[3:]"], prepared)
    with pytest.raises(UsageError, match="would share"):
        datasets.open_sources(NAME, ["test[:4]", "validation[3:]"], prepared)


def test_parquet_is_refused(tmp_path):
    write_set(tmp_path, "parquet")
    with pytest.raises(UsageError, match="stored as parquet"):
        open_source(NAME, "train[:5]", str(tmp_path))


def test_tfrecord_files_give_the_same_examples(prepared, tmp_path):
    folder = write_set(tmp_path, "tfrecord")
    for name, split in [(NAME, "train[3:10]"), (str(folder), "train[-2:]+train[:5]")]:
        found = open_source(name, split, str(tmp_path))
        assert reds_and_labels(found) == reds_and_labels(open_source(NAME, split, prepared))


@pytest.mark.parametrize("is_writable", [True, False])
def test_large_tfrecord_set_works_after_the_named_command(tmp_path, monkeypatch, is_writable):
    folder, write = write_set(tmp_path / "my data", "tfrecord"), tfrecord_index._write
    arguments = NAME, "train", str(tmp_path / "my data")
    expected = reds_and_labels(open_source(*arguments))
    before = {path: path.read_bytes() for path in folder.iterdir()}

    def write_if_allowed(path, data):  # permissions do not bind root
        if path.startswith(str(folder)) and not is_writable:
            raise PermissionError(path)
        write(path, data)

    monkeypatch.setattr(tfrecord_index, "_write", write_if_allowed)
    monkeypatch.setattr(tfrecord_index, "_QUICK_BYTES", 0)
    run_the_named_command(*arguments)
    assert reds_and_labels(open_source(*arguments)) == expected
    assert {path: path.read_bytes() for path in before} == before
    assert len(list(folder.iterdir())) == len(before) + is_writable


def test_plain_shards_count_from_zero_and_notice_a_stale_index(tmp_path):
    write_shard(tmp_path / "train/train-00000-of-00002", [1, 1, 2])
    write_shard(tmp_path / "train/train-00001-of-00002", [2, 3, 3])
    write_shard(tmp_path / "validation-00000-of-00001", [3, 1])
    prepare.run([str(tmp_path)])
    train, held = datasets.open_sources(str(tmp_path), ["train[:50%]", "test"])
    assert (held.split, held.class_names) == ("validation", ("n01", "n02", "n03"))
    assert reds_and_labels(train) == [(1, 0), (2, 1), (3, 2)]
    assert reds_and_labels(held) == [(1, 0), (3, 2)]
    write_shard(tmp_path / "validation-00000-of-00001", [2])
    changed = open_source(str(tmp_path), "test")
    assert reds_and_labels(changed) == [(2, 1)]
    assert changed.fingerprint != held.fingerprint


@pytest.mark.parametrize(("name", "asked"), [("eval", "eval"), ("testdata", "test")])
def test_shards_beside_train_are_trained_on_only_if_literal(tmp_path, name, asked):
    write_shard(tmp_path / "train-00000-of-00001", [1, 1, 2, 2])
    write_shard(tmp_path / f"{name}-00000-of-00001", [1, 2])

    def sizes(split, literal=None):
        options = LabelOptions(literal=literal)
        found = datasets.open_sources(str(tmp_path), ["train", split], None, options)
        return [len(x.records) for x in found]

    assert (sizes(asked), sizes("train"), sizes("train", True)) == ([4, 2], [4, 4], [6, 6])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: x.write_bytes(x.read_bytes()[:-9]), "00001-of-00002 is truncated"),
        (lambda x: x.write_bytes(gzip.compress(x.read_bytes())), "compressed"),
        (lambda x: x.unlink(), "has 1 of the 2 files"),
        (lambda x: write_shard(x, [1], key="jpeg"), "need image/encoded"),
        (lambda x: write_shard(x.with_name("val.tfrecord"), [7]), "label 7 .* no training images"),
    ],
)
def test_bad_shard_is_named(tmp_path, damage, message):
    for i in range(2):
        write_shard(path := tmp_path / f"train-0000{i}-of-00002", [1, 2])
    damage(path)
    with pytest.raises(UsageError, match=message):
        open_source(str(tmp_path), "train")


def test_damaged_tfds_set_is_named(prepared, tmp_path):
    copy = shutil.copytree(prepared, tmp_path / "copy")
    (shard,) = copy.glob("*/*/*train*00001-of-*")
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(UsageError, match="Cannot read example 4 of the split 'train'"):
        list(open_source(NAME, "train", str(copy)).records)
    shard.unlink()
    with pytest.raises(UsageError, match=f"lacks 1 file.*{shard.name}"):
        open_source(NAME, "train", str(copy))


def test_set_that_is_not_prepared_is_built_by_the_named_command(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_build, "_has_tensorflow", lambda: True)
    run_the_named_command(NAME, "train", str(tmp_path / "my data"))
    assert list(tmp_path.glob("my data/like_imagenet/1.0.0/*train.array_record*"))
    assert len(open_source(NAME, "train", str(tmp_path / "my data")).records) == 12


@pytest.mark.parametrize(
    ("name", "has_tensorflow", "message"),
    [
        (NAME, False, r'pip install "\.\[prepare\]"'),
        ("cifar1", False, "Did you mean 'cifar10"),
        ("imagenet2012", True, "--manual_dir.*ILSVRC2012_img_train.tar"),
    ],
)
def test_mistake_gets_one_line(tmp_path, monkeypatch, name, has_tensorflow, message):
    monkeypatch.setattr(tfds_build, "_has_tensorflow", lambda: has_tensorflow)
    with pytest.raises(UsageError, match=message):
        prepare.run([name, f"--data_dir={tmp_path}"])


@pytest.mark.slow
def test_two_processes_unpack_the_bundled_set_at_once(tmp_path):
    # Each says when it has found the set missing, and waits until the other has too.
    code = (
        "import os, sys; from shiftjax.data.tfds import tfds_build;"
        "from shiftjax.tasks.classification.data import datasets;"
        "from shiftjax.data.source import BUNDLED;"
        "builder = tfds_build.FashionMnistSmall; generators = builder._split_generators;"
        "builder._split_generators = lambda self, dl_manager: ("
        " os.write(1, b'building\\n'), sys.stdin.readline(), generators(self, dl_manager))[-1];"
        "print(len(list(datasets.open_sources(BUNDLED, ['test'], sys.argv[1])[0].records)))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pair = [subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) for _ in range(2)]
    assert [x.stdout.readline() for x in pair] == ["building\n"] * 2
    for process in pair:
        print(file=process.stdin, flush=True)
    assert [x.communicate()[0] for x in pair] == ["2000\n"] * 2
    assert [x.name for x in (tmp_path / BUNDLED).iterdir()] == ["1.0.0"]


@pytest.mark.slow
def test_more_shards_than_the_limit_of_open_files(tmp_path):
    write_set(tmp_path, shards=100, examples=100)
    code = (
        "import resource as r, sys; from shiftjax.tasks.classification.data import datasets;"
        "r.setrlimit(r.RLIMIT_NOFILE, (64, r.getrlimit(r.RLIMIT_NOFILE)[1]));"
        "(source,) = datasets.open_sources('like_imagenet', ['train'], sys.argv[1]);"
        "print(len(list(source.records)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path]) == b"100\n"
