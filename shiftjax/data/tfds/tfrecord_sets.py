"""Folders of TFRecord files without TFDS, as the usual scripts for ImageNet write them."""

import collections
import itertools
import posixpath
import re
from collections.abc import Sequence

import numpy as np

from shiftjax.data import splits
from shiftjax.data.listing import Tree
from shiftjax.data.source import Source, fingerprint, numbered
from shiftjax.data.tfds import tfrecord_index
from shiftjax.data.tfds.tf_example import ExampleRecords
from shiftjax.data.training_files import left_out
from shiftjax.errors import UsageError

# What TFDS calls a folder while it builds a set in it.
INCOMPLETE = re.compile(r"(^|/)incomplete\.|\d\.incomplete")
_SHARD = re.compile(r"([^.]*?)\d+-of-(\d+)(\.tfrec\w*)?|.*\.tfrec\w*(-\d+-of-\d+)?")


def shard_names(tree: Tree) -> list[str]:
    """The files that are named like shards, in the folder itself or in one for each split."""
    near = (folder for folder in tree if "/" not in folder and not INCOMPLETE.search(folder))
    return sorted(
        posixpath.join(x, name) for x in near for name in tree[x] if _SHARD.fullmatch(name)
    )


def open_shards(
    root: str, names: Sequence[str], wanted: Sequence[str], literal: bool | None
) -> tuple[list[Source], list[str]]:
    _check_complete(root, names)
    index = tfrecord_index.read_index(root, names, labelled=True)
    # -1 marks a test set without labels.
    usable = [name for name, x in index.items() if x.labels.size and (x.labels >= 0).all()]
    named = [x for x in usable if not literal or splits.LITERAL_WORD.search(x)]
    groups = splits.by_split(named, [splits.name_of(x) for x in wanted])
    unnamed = {*groups.pop(splits.WHOLE, ()), *set(usable).difference(named)}
    # Files such as eval-* beside train-* are not to be trained on.
    rest = "other" if splits.stand_in("train", groups) and not literal else "train"
    groups[rest] = sorted(unnamed.union(groups.get(rest, ())))
    shards = {split: {name: index[name] for name in own} for split, own in groups.items() if own}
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
        each = itertools.starmap(_numbers, shards[origin].items())
        mark, numbers = fingerprint(len(records), lines), np.concatenate([*each])[indices]
        sources.append(Source(records, class_names, 3, split, mark, numbers=numbers))
    return sources, remarks + left_out("file(s) without labels", sorted(index.keys() - {*usable}))


def _numbers(name: str, shard: tfrecord_index.Shard) -> np.ndarray:
    """The lengths of a file's records stand for its content, unless they hardly vary."""
    is_told = len(np.unique(np.diff(shard.starts))) > 8
    return numbered(
        shard.starts.tobytes() if is_told else name.encode(), np.arange(shard.labels.size)
    )


def _check_complete(root: str, names: Sequence[str]) -> None:
    matches = filter(None, map(_SHARD.fullmatch, names))
    counts = collections.Counter((x[1], int(x[2])) for x in matches if x[2])
    for (prefix, total), count in counts.items():
        if count < total:
            raise UsageError(f"{root} has {count} of the {total} files {prefix}*. Copy the rest.")
