"""Making a data set ready to train on."""

from shiftjax.data.tfds import tfds_build, tfds_sets, tfrecord_index
from shiftjax.tasks.classification.data import datasets


def prepare(name: str, data_dir: str | None = None, manual_dir: str | None = None) -> str:
    """Builds a TFDS set, or indexes TFRecord files. Returns the folder that holds the data."""
    try:
        found = datasets.locate(name, data_dir)
    except datasets.NotPrepared:
        tfds_build.build(name, datasets.tfds_root(data_dir), manual_dir)
        found = datasets.locate(name, data_dir)
    if found.kind == "tfds":
        tfds_sets.read_index(found.contents, build=True)
        return str(found.contents.data_dir)
    if found.kind == "shards":
        tfrecord_index.read_index(found.place, found.contents, labelled=True, build=True)
    return found.place
