"""Labelled images: TFDS sets, class folders, CSV files, and folders of TFRecord files."""

import sys
from collections.abc import Sequence
from typing import Any

from shiftjax.data.classification import class_folders, label_tables, lookup, tfrecord_sets
from shiftjax.data.source import Source


def open_sources(
    name: str, splits: Sequence[str], data_dir: str | None = None, label_column: str | None = None
) -> list[Source]:
    """Opens splits together, so that they have the same classes and share no images unawares.

    It says on stderr what was found, held out and left out.

    Args:
        name: A prepared TFDS set, a folder or a CSV file. The bundled set is prepared on first use.
        splits: Names such as `train`, or slices such as `train[:90%]`.
        data_dir: Where TFDS sets lie, and where a relative folder is looked for first.
        label_column: The heading of a CSV file's labels, if that is not plain.
    """
    return _open(name, lookup.locate(name, data_dir), splits, label_column)


def open_for_evaluation(
    name: str, split: str | None, data_dir: str | None = None, label_column: str | None = None
) -> Source:
    """Opens a split. None is the test or validation split, or all of a folder that has no splits.

    Such a folder needs no class folders either. The source then has no `class_names`.
    """
    found = lookup.locate(name, data_dir)
    whole = isinstance(found, lookup.Images) and not split and class_folders.open_unsplit(*found)
    if whole:
        source, remarks = whole
        print(f"Found {len(source.records)} images in {name}.", *remarks, file=sys.stderr)
        return source
    if isinstance(found, lookup.Table) and not split:
        return _open(name, found, None, label_column)[0]
    return _open(name, found, [split or "test"], label_column)[0]


def _open(
    name: str,
    found: lookup.Prepared | lookup.Shards | lookup.Images | lookup.Table,
    splits: Any,
    label_column: str | None,
) -> list[Source]:
    if isinstance(found, lookup.Prepared):
        from shiftjax.data.classification import tfds_sets

        where, (sources, remarks) = name, tfds_sets.open_set(found.builder, splits)
        if not remarks:  # it is just what was asked for
            return sources
    elif isinstance(found, lookup.Table):
        where, (sources, remarks) = (
            found.path,
            label_tables.open_table(*found, splits, label_column),
        )
    elif isinstance(found, lookup.Shards):
        where, (sources, remarks) = found.root, tfrecord_sets.open_shards(*found, splits)
    else:
        where, (sources, remarks) = found.root, class_folders.open_folder(*found, splits)
    counts = " and ".join(dict.fromkeys(f"{len(x.records)} {x.split}" for x in sources))
    summary = f"Found {counts} images of {len(sources[0].class_names)} classes in {where}."
    print(summary, *dict.fromkeys(remarks), file=sys.stderr, flush=True)
    return sources
