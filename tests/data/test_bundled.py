"""The bundled data set, preprocessing and batching."""

import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from shiftjax.data.fashion_mnist import read_split
from shiftjax.data.source import BUNDLED
from shiftjax.errors import UsageError
from shiftjax.preprocessing import Preprocessing
from shiftjax.training.experiment import create_experiment
from tests.support.augment import augment_section
from tests.support.sources import evaluation_batches, open_source, source_of, trained_on

GREY = Preprocessing(image_size=32, enlarge=False, mean=(0.0,), std=(1.0,))


@pytest.fixture
def source(data_dir):
    return open_source(BUNDLED, "train[:10]", data_dir)


def test_bundle_is_balanced_and_its_splits_are_disjoint():
    (train, train_labels), (test, test_labels) = read_split("train"), read_split("test")
    assert np.bincount(train_labels).tolist() == [1000] * 10
    assert np.bincount(test_labels).tolist() == [200] * 10
    assert not {x.tobytes() for x in train} & {x.tobytes() for x in test}


def test_builder_stores_every_image_with_its_label(data_dir):
    records = open_source(BUNDLED, "test", data_dir).records
    stored = [(Image.open(io.BytesIO(r["image"])).tobytes(), r["label"]) for r in records]
    bundled = [(image.tobytes(), label) for image, label in zip(*read_split("test"), strict=True)]
    assert sorted(stored) == sorted(bundled)


def test_training_batches_depend_only_on_seed_and_step(source):
    def images(seed, steps):
        return trained_on(
            source, GREY, augment_section(3, True), batch_size=4, seed=seed, steps=steps
        )[0]

    whole = images(0, range(10))
    np.testing.assert_array_equal(images(0, range(7, 10)), whole[7:])
    assert not np.array_equal(images(1, range(10)), whole)
    # Four epochs of ten images: each epoch must draw its own augmentation.
    assert len(np.unique(whole.reshape(40, -1), axis=0)) > 35


def test_evaluation_counts_each_example_once(source):
    batches = list(evaluation_batches(source, GREY, batch_size=4))
    assert [batch["image"].shape for batch in batches] == [(4, 32, 32, 1)] * 3
    labels = np.concatenate([batch["label"][batch["counts"]] for batch in batches])
    assert labels.tolist() == [record["label"] for record in source.records]


def test_augmentation_reaches_every_shift_and_does_not_wrap():
    image = np.full((9, 9), 128, np.uint8)
    image[4, 4], image[0, 0] = 192, 64
    centred = Preprocessing(image_size=9, enlarge=False, mean=(128 / 255,), std=(64 / 255,))
    options = {"batch_size": 300, "seed": 0, "steps": range(1)}
    moved = trained_on(source_of(image), centred, augment_section(2), **options)[0][0].round(4)
    assert np.argwhere(moved.max(axis=0) == 1)[:, :2].tolist() == [
        [row, column] for row in range(2, 7) for column in range(2, 7)
    ]
    assert moved[:, 3:].min() == moved[:, :, 3:].min() == 0


def test_preprocessing_fits_and_normalises():
    colour = Preprocessing(image_size=8, enlarge=True, mean=(0.5, 0.0, 0.0), std=(0.5, 1.0, 1.0))
    wide = np.zeros((4, 24, 3), np.uint8)
    wide[:, 6:18, 0] = 255
    np.testing.assert_array_equal(colour(wide), np.broadcast_to([1, 0, 0], (8, 8, 3)))
    sixteen_bit = Image.fromarray(np.full((32, 32), 0x6666, np.uint16))
    np.testing.assert_allclose(GREY(sixteen_bit), 0.4)
    with pytest.raises(UsageError, match="uint8"):
        GREY(np.zeros((28, 28)))


class Swatches(tfds.core.GeneratorBasedBuilder):
    """A user's own data set: colour, and of mixed sizes."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=["red", "blue"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for i, name in enumerate(["red", "blue"] * 2):
            yield i, {"image": Image.new("RGB", (40 + i, 50), name), "label": name}


def test_any_prepared_tfds_set_is_read(tiny_config, tmp_path):
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    Swatches(data_dir=tmp_path, file_format="array_record").download_and_prepare(
        download_config=offline
    )
    data = {
        "name": "swatches",
        "data_dir": str(tmp_path),
        "train_split": "train",
        "eval_split": "train",
    }
    experiment = create_experiment(tiny_config({f"data.{key}": x for key, x in data.items()}))
    (batch,) = experiment.evaluation_batches()
    assert experiment.model.num_classes == 2
    assert batch["image"].shape == (16, 32, 32, 3)
    np.testing.assert_array_equal(batch["image"][:, 0, 0, 2] > 0, batch["label"])
