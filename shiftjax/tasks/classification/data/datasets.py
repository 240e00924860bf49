"""Labelled images: TFDS sets, class folders, CSV files, and folders of TFRecord files."""

from collections.abc import Sequence

from shiftjax.data.source import Source
from shiftjax.data.tfds import tfrecord_sets
from shiftjax.errors import UsageError
from shiftjax.log import say
from shiftjax.tasks.classification.data import class_folders, label_tables, lookup
from shiftjax.tasks.classification.data.label_tables import LabelOptions


def open_sources(
    name: str,
    splits: Sequence[str] | None,
    data_dir: str | None = None,
    options: LabelOptions | None = None,
) -> list[Source]:
    """Opens splits together, so that they have the same classes and share no images unawares.

    It says on stderr what was found, held out and left out.

    Args:
        name: A prepared TFDS set, a folder or a CSV file. The bundled set is prepared on first use.
        splits: Names such as `train`, or slices such as `train[:90%]`. None is the test or
            validation split, or all of a set that has no splits. Such a folder needs no classes.
        data_dir: Where TFDS sets lie, and where a relative folder is looked for first.
        options: How its labels are read.
    """
    (kind, where, contents), options = lookup.locate(name, data_dir), options or LabelOptions()
    given = [key for key, x in options._asdict().items() if x is not None and key != "literal"]
    wanted = splits or ["test"]
    if kind == "table":
        sources, remarks = label_tables.open_table(where, splits, options)
    elif given and not options.literal:
        raise UsageError(f"`{given[0]}` is for a CSV file. Give that file as `name`, not {name}.")
    elif kind == "tfds":
        from shiftjax.data.tfds import tfds_sets

        sources, remarks = tfds_sets.open_set(contents, wanted)
        if not remarks:  # it is just what was asked for
            return sources
    elif kind == "shards":
        sources, remarks = tfrecord_sets.open_shards(where, contents, wanted, options.literal)
    else:
        sources, remarks = class_folders.open_folder(where, contents, splits, options.literal)
    counts = " and ".join(dict.fromkeys(f"{len(x.records)} {x.split}" for x in sources))
    classes = f" of {len(sources[0].class_names)} classes" * bool(sources[0].class_names)
    summary = f"Found {counts.removesuffix(' all')} images{classes} in {where}."
    say(" ".join([summary, *dict.fromkeys(remarks)]))
    return sources
