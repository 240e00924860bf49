"""Data under gs:// paths, on a local stand-in."""

import io

import fsspec
import numpy as np
import pytest
from etils import epath
from PIL import Image

from shiftjax.data.pixels import check_images
from shiftjax.data.tfds import tfds_build
from shiftjax.errors import UsageError
from shiftjax.images import UnreadableImage, read_image
from shiftjax.tasks.classification.data import datasets
from shiftjax.tasks.classification.data.prepare import prepare
from shiftjax.training.checkpoints.series import Series
from shiftjax.weights import runs
from tests.support import record_files
from tests.support.arrays import noise
from tests.support.folders import blocks, save
from tests.support.record_files import write_set
from tests.support.sources import open_source


def contents(source):
    return [(read_image(x["image"]).tobytes(), x["label"]) for x in source.records]


def test_folder_in_a_bucket_is_the_folder_on_disk(bucket, tmp_path):
    for i, name in enumerate(["é t/1.png", "é t/2 [a]#?.png", "b/x/1.jpg", "b/2.png", "b/._2.png"]):
        save(blocks(16, 16, i)[0], tmp_path / name)
    bucket.upload(tmp_path, "sets/photos")
    bucket.upload(tmp_path, "sets/photos2")
    local = datasets.open_sources(str(tmp_path), ["train", "test"])
    remote = datasets.open_sources("photos", ["train", "test"], f"{bucket.url}/sets/")
    assert [(contents(x), x.fingerprint) for x in remote] == [
        (contents(x), x.fingerprint) for x in local
    ]
    for source in remote:
        check_images(source)
    with pytest.raises(UnreadableImage, match=f"{bucket.url}/absent.png: No such file"):
        read_image(f"{bucket.url}/absent.png")
    with pytest.raises(UsageError, match=f"no folder {bucket.url}/sets/phot"):
        open_source(f"{bucket.url}/sets/phot", "train")


def test_table_in_a_bucket_is_the_table_on_disk(bucket, tmp_path):
    for i in range(4):
        save(blocks(16, 16, i)[0], tmp_path / f"images/{i}.png")
    (tmp_path / "labels.csv").write_text("id,label\n0,a\n1,a\n2,b\n3,b\n")
    local, remote = (
        open_source(f"{root}/labels.csv", "train")
        for root in (tmp_path, bucket.upload(tmp_path, "photos"))
    )
    assert (contents(remote), remote.fingerprint) == (contents(local), local.fingerprint)
    check_images(remote)


def test_network_failure_is_not_an_unreadable_image(bucket, monkeypatch):
    def fail(*_):
        raise TimeoutError("timed out")

    monkeypatch.setattr(fsspec.filesystem("gs"), "cat_file", fail)
    with pytest.raises(ConnectionError, match=r"Cannot fetch .*/a.png: timed out"):
        read_image(f"{bucket.url}/a.png")


def test_set_is_prepared_into_a_bucket_and_read_there(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds_build, "_has_tensorflow", lambda: True)
    with pytest.raises(UsageError, match=f"shiftjax prepare like_imagenet --data_dir={bucket.url}"):
        open_source("like_imagenet", "train", bucket.url)
    prepare("like_imagenet", bucket.url)
    assert max(bucket.objects, key=lambda x: bucket.objects[x].generation).endswith("features.json")
    write_set(tmp_path)
    remote, local = (
        open_source("like_imagenet", "train[2:]", x) for x in (bucket.url, str(tmp_path))
    )
    assert (contents(remote), remote.fingerprint) == (contents(local), local.fingerprint)

    # A second host that prepares it too must not replace what the first is reading.
    before = dict(bucket.objects)
    tfds_build.build("like_imagenet", bucket.url, None)
    assert bucket.objects == before


def test_tfrecords_in_a_bucket_work_once_indexed(bucket, tmp_path):
    write_set(tmp_path, "tfrecord")
    data_dir = bucket.upload(tmp_path, "tfds")
    with pytest.raises(UsageError, match=f"`shiftjax prepare {data_dir}/like_imagenet/1.0.0`"):
        open_source("like_imagenet", "train", data_dir)
    prepare(f"{data_dir}/like_imagenet/1.0.0")
    remote, local = (open_source("like_imagenet", "train", x) for x in (data_dir, str(tmp_path)))
    assert contents(remote) == contents(local)


def test_large_shard_goes_up_in_parts_and_its_records_come_back(bucket, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(1500, 1500, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(large := io.BytesIO(), "png", compress_level=0)
    small = record_files.picture
    monkeypatch.setattr(record_files, "picture", lambda i: large.getvalue() if i == 7 else small(i))
    monkeypatch.setattr(tfds_build, "_has_tensorflow", lambda: True)
    prepare("like_imagenet", bucket.url)
    assert max(len(x.data) for x in bucket.objects.values()) > 5 * 2**20  # gcsfs's one request
    images = [x["image"] for x in open_source("like_imagenet", "train", bucket.url).records]
    assert sorted(images) == sorted(map(record_files.picture, range(12)))


def test_large_checkpoint_in_a_bucket_comes_back_and_replaces_the_one_before(bucket):
    workdir, weights = epath.Path(bucket.url, "run"), {"x": noise(3, 2**20)}
    series = Series(workdir, 1, "latest")
    series.save(1, {"variables": {"x": noise(4)}}, {"progress": {}})
    series.save(2, {"variables": weights}, {"progress": {}})
    series.close()
    assert {x.split("/")[2] for x in bucket.objects if x.startswith("run/steps/")} - {""} == {"2"}
    found = runs.read_arrays(runs.latest_checkpoint(workdir), "variables", {"x": 0 * weights["x"]})
    np.testing.assert_array_equal(found["x"], weights["x"])
