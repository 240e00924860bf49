"""Prepared TFDS sets, read without TensorFlow and without the network."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder

from shiftjax.data import listing, splits
from shiftjax.data.pipeline import machine
from shiftjax.data.source import Source, numbered
from shiftjax.data.tfds import tfrecord_index
from shiftjax.data.tfds.tf_example import ExampleRecords
from shiftjax.errors import UsageError, one_line, unknown

Builder: TypeAlias = tfds.core.DatasetBuilder


def known_names() -> list[str]:
    return tfds.list_builders(with_community_datasets=False)


def find_prepared(name: str, data_dir: str) -> Builder | None:
    # tfds.builder would go on to look for an unknown name among the community's sets, online.
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError):
        return None


def from_folder(folder: str) -> Builder:
    try:
        return read_only_builder.builder_from_directory(folder)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the TFDS set in {folder}: {one_line(error)}") from None


def feature_keys(info: tfds.core.DatasetInfo) -> tuple[str, str]:
    """The names of the image and of its label. Other features are ignored."""
    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    candidates: list[Sequence[Any]] = [("image", "label"), info.supervised_keys or ()]
    kinds = (tfds.features.Image, tfds.features.ClassLabel)
    for keys in candidates:
        found = [features.get(key) for key in keys if isinstance(key, str)]
        if len(found) == len(kinds) and all(map(isinstance, found, kinds)):
            return keys[0], keys[1]
    raise UsageError(f"{info.name} needs an 'image' and a class 'label', but has {list(features)}.")


def open_set(builder: Builder, wanted: Sequence[str]) -> tuple[list[Source], list[str]]:
    """Opens splits of a prepared set. Also returns remarks on the names that were replaced."""
    info, keys = builder.info, feature_keys(builder.info)
    index = read_index(builder)

    def records(split: str) -> ExampleRecords:
        _check_split(info, split)
        where = f"the split {split!r} of {builder.data_dir}"
        return ExampleRecords(_examples(builder, split, index), where, *keys)

    def find(split: str) -> str:
        name, available = splits.name_of(split), list(info.splits)
        while found := splits.stand_in(name, available):
            if records(found)[0]["label"] >= 0:
                return found + split.removeprefix(name)
            available.remove(found)  # ImageNet's test split has -1 for every label
        if name in info.splits:
            raise UsageError(f"The split {name!r} of {info.name} has no labels. Choose another.")
        if splits.is_word(name) and available == ["train"]:
            raise UsageError(
                f"{info.name} has only the split 'train'. Name parts of it, such as "
                "'train[:90%]' and 'train[90%:]', in `splits`."
            )
        return split

    names = tuple(info.features[keys[1]].names)
    channels = 1 if info.features[keys[0]].shape[-1] == 1 else 3
    sources, remarks = [], []
    for split in wanted:
        examples = records(found := find(split))
        mark = f"{info.full_name} {found}, {len(examples)} examples"
        parts = info.splits[found].file_instructions
        each = [numbered(f"{info.full_name}/{x.basename()}".encode(), _places(x)) for x in parts]
        sources.append(Source(examples, names, channels, found, mark, numbers=np.concatenate(each)))
        if found != split:
            remarks.append(f"It has no labelled split {split!r}, so {found!r} stands in.")
    for (first, a), (second, b) in itertools.combinations(zip(wanted, sources, strict=True), 2):
        if np.isin(a.numbers, b.numbers).any():
            remarks += splits.sharing(first, second, info.name)
    return sources, remarks


def read_index(builder: Builder, *, build: bool = False) -> dict[str, tfrecord_index.Shard] | None:
    """Checks that a set is whole, and returns its TFRecords' index. ArrayRecord needs none."""
    names = [name for split in builder.info.splits.values() for name in split.filenames]
    if missing := set(names) - set(listing.list_tree(_folder(builder))[""]):
        raise UsageError(
            f"{builder.data_dir} lacks {len(missing)} file(s), such as {min(missing)}. Copy them, "
            "or remove the folder and prepare the set again."
        )
    formats = {x.value for x in builder.info.available_file_formats()} or {"tfrecord"}
    if "array_record" in formats:
        # ArrayRecord keeps every shard open, and one in a bucket takes several descriptors.
        # ImageNet has 1,024 shards, which is also the usual limit.
        machine.allow_open_files(8 * len(names) + 256)
        return None
    if "tfrecord" not in formats:  # TFDS also reads Parquet, but then ignores slices
        raise UsageError(
            f"{builder.data_dir} is stored as {min(formats)}, which is not read. Run `shiftjax "
            f"prepare {builder.name}` with another `data_dir`."
        )
    return tfrecord_index.read_index(_folder(builder), names, labelled=False, build=build)


def _folder(builder: Builder) -> str:
    return listing.absolute(str(builder.data_dir))


def _examples(builder: Builder, split: str, index: dict[str, tfrecord_index.Shard] | None) -> Any:
    """The serialised examples. TFDS's own decoder is slow, and returns four channels for CMYK."""
    parts = builder.info.splits[split].file_instructions
    if index is None:
        return builder.as_data_source(split, file_format="array_record").data_source
    shards = {x.basename(): index[x.basename()] for x in parts}
    counts = {name: len(shard.starts) - 1 for name, shard in shards.items()}
    for part in (x for x in parts if counts[x.basename()] != x.examples_in_shard):
        raise UsageError(f"{part.filename} lacks some of its examples. Copy it again.")
    first = dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))
    indices = np.concatenate([first[x.basename()] + _places(x) for x in parts])
    return tfrecord_index.Reader(_folder(builder), shards, indices)


def _places(part: Any) -> np.ndarray:
    return np.arange(part.skip, part.skip + part.take)


def _check_split(info: tfds.core.DatasetInfo, split: str) -> None:
    try:
        examples = info.splits[split].num_examples
    except (KeyError, ValueError, AssertionError):
        if split.isidentifier():
            raise unknown("split", split, info.splits) from None
        raise UsageError(
            f"{split!r} is no slice of the splits {list(info.splits)}, as in 'train[:90%]'."
        ) from None
    if examples <= 0:
        raise UsageError(f"The split {split!r} of {info.name} is empty.")
