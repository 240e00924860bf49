"""Folders of TFRecord files without TFDS, as the usual scripts for ImageNet write them."""

import collections
import posixpath
import re
from collections.abc import Sequence

import numpy as np

from shiftjax.data import splits
from shiftjax.data.classification import tfrecord_index
from shiftjax.data.classification.tf_example import ExampleRecords
from shiftjax.data.listing import Tree
from shiftjax.data.source import Source, fingerprint
from shiftjax.errors import UsageError

_SHARD = re.compile(r"([^.]*?)\d+-of-(\d+)(\.tfrec\w*)?|.*\.tfrec\w*(-\d+-of-\d+)?")
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?)(?![a-z])")


def shard_names(tree: Tree) -> list[str]:
    """The files that are named like shards, in the folder itself or in one for each split."""
    near = (folder for folder in tree if "/" not in folder and "incomplete" not in folder)
    return sorted(
        posixpath.join(x, name) for x in near for name in tree[x] if _SHARD.fullmatch(name)
    )


def open_shards(
    root: str, names: Sequence[str], wanted: Sequence[str]
) -> tuple[list[Source], list[str]]:
    _check_complete(root, names)
    index = tfrecord_index.read_index(root, names, labelled=True)
    shards: dict[str, dict[str, tfrecord_index.Shard]] = collections.defaultdict(dict)
    for name, shard in index.items():
        if (shard.labels >= 0).all() and shard.labels.size:  # -1 marks a test set without labels
            shards[match[0] if (match := _SPLIT.search(name.lower())) else "train"][name] = shard
    if not shards:
        raise UsageError(f"The TFRecord files in {root} have no labelled images.")
    labels = {x: np.concatenate([y.labels for y in shards[x].values()]) for x in shards}

    # Some scripts count from 0 and some from 1, so the classes are the labels that occur.
    stored = {
        k: x for split in shards.values() for y in split.values() for k, x in y.class_names.items()
    }
    classes = {label: i for i, label in enumerate(sorted(stored))}
    class_names = tuple(stored[label] for label in classes)
    if train := splits.stand_in("train", labels):
        for label in sorted(stored.keys() - set(np.unique(labels[train]).tolist())):
            raise UsageError(f"The label {label} in {root} has no training images. Add some.")

    choices, remarks = splits.choose_labelled(wanted, labels, root)
    sources = []
    for split, origin, indices in choices:
        reader = tfrecord_index.Reader(root, shards[origin], indices)
        where = f"the split {split!r} of {root}"
        records = ExampleRecords(
            reader, where, tfrecord_index.IMAGE_KEY, tfrecord_index.LABEL_KEY, classes
        )
        lengths = np.concatenate([np.diff(shard.starts) for shard in shards[origin].values()])
        lines = map(str, [*class_names, *np.stack([lengths, labels[origin]])[:, indices].tolist()])
        sources.append(Source(records, class_names, 3, split, fingerprint(len(records), lines)))
    return sources, remarks


def _check_complete(root: str, names: Sequence[str]) -> None:
    matches = filter(None, map(_SHARD.fullmatch, names))
    counts = collections.Counter((x[1], int(x[2])) for x in matches if x[2])
    for (prefix, total), count in counts.items():
        if count < total:
            raise UsageError(f"{root} has {count} of the {total} files {prefix}*. Copy the rest.")
