"""Small TFDS sets and TFRecord files, written without TensorFlow."""

import io
import json
import struct

import google_crc32c
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from PIL import Image
from tensorflow_datasets.proto import tf_example_pb2


def picture(shade):
    Image.new("RGB", (8 + shade, 8), (shade, 0, 0)).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


class LikeImagenet(tfds.core.GeneratorBasedBuilder):
    """With further features, and a test split without labels. Example i has the red i."""

    VERSION = tfds.core.Version("1.0.0")
    examples = None  # in every split, if set

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=["a", "b", "c"]),
            "coarse_label": tfds.features.ClassLabel(num_classes=2),
            "file_name": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        counts = {"train": 12, "validation": 6, "test": 3}
        return {
            split: self._generate_examples(split, self.examples or count)
            for split, count in counts.items()
        }

    def _generate_examples(self, split, count):
        for i in range(count):
            label = -1 if split == "test" else i % 3
            yield i, {"image": picture(i), "label": label, "coarse_label": 0, "file_name": str(i)}


def write_set(data_dir, file_format="array_record", shards=3, examples=None):
    """Returns the folder of the set `like_imagenet`."""
    stored = "array_record" if file_format == "tfrecord" else file_format
    builder = LikeImagenet(data_dir=data_dir, file_format=stored)
    builder.examples = examples
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    builder.download_and_prepare(download_config=config)
    folder = data_dir / "like_imagenet/1.0.0"
    if file_format == "tfrecord":
        for path in list(folder.glob("*.array_record-*")):
            target = path.with_name(path.name.replace("array_record", "tfrecord"))
            write_tfrecord(target, ArrayRecordDataSource(str(path)))
            path.unlink()
        info = folder / "dataset_info.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    return folder


def write_tfrecord(path, records):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(checked(struct.pack("<Q", len(x))) + checked(x) for x in records))


def write_shard(path, labels, key="image/encoded"):
    """As the scripts for ImageNet write them. An image's red is its stored label."""

    def example(label):
        message = tf_example_pb2.Example()
        features = message.features.feature
        features[key].bytes_list.value.append(picture(label))
        features["image/class/label"].int64_list.value.append(label)
        features["image/class/synset"].bytes_list.value.append(b"n%02d" % label)
        features["image/object/bbox/xmin"].float_list.value.append(0.5)
        return message.SerializeToString()

    write_tfrecord(path, map(example, labels))
