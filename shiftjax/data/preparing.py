"""Making a data set ready to train on."""

from shiftjax.data import building, locating, tfds_sets, tfrecords


def prepare(name: str, data_dir: str | None = None, manual_dir: str | None = None) -> str:
    """Builds a TFDS set, or indexes TFRecord files. Returns the folder that holds the data."""
    try:
        found = locating.locate(name, data_dir)
    except locating.NotPrepared:
        building.build(name, locating.tfds_root(data_dir), manual_dir)
        found = locating.locate(name, data_dir)
    if isinstance(found, locating.Prepared):
        tfds_sets.check_files(found.builder)
        tfds_sets.read_index(found.builder, build=True)
        return str(found.builder.data_dir)
    if isinstance(found, locating.Shards):
        tfrecords.read_index(found.root, found.names, labelled=True, build=True)
    return found.root
