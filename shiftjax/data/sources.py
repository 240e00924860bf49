"""Labelled images from TFDS, read without TensorFlow and without the network."""

import contextlib
import dataclasses
import io
import sys
from collections.abc import Sequence
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder

from shiftjax.data.fashion_mnist import FashionMnistSmall
from shiftjax.errors import UsageError, unknown

BUNDLED = FashionMnistSmall.name


@dataclasses.dataclass(frozen=True)
class Source:
    """One split of a data set.

    Attributes:
        records: Dictionaries with an encoded `image` and a `label`, in random access.
        class_names: The name of each label.
        channels: 1 for grey images and 3 for colour.
    """

    records: Sequence[dict[str, Any]]
    class_names: tuple[str, ...]
    channels: int
    split: str = ""
    fingerprint: str = ""


def open_sources(name: str, splits: Sequence[str], data_dir: str | None = None) -> list[Source]:
    """Opens several splits of one set."""
    return [open_source(name, split, data_dir) for split in splits]


def check_images(source: Source) -> None:
    """Raises for an unreadable image in a folder. TFDS checked its images as it stored them."""


def open_source(name: str, split: str, data_dir: str | None = None) -> Source:
    """Opens a split of a prepared TFDS set. The bundled set is prepared on first use."""
    builder = _prepare_bundled(data_dir) if name == BUNDLED else _find_prepared(name, data_dir)
    features = builder.info.features
    kinds = {"image": tfds.features.Image, "label": tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kinds[key]) for key in kinds):
        raise UsageError(f"{name} needs an 'image' and a class 'label', but has {list(features)}.")
    _check_split(builder.info, split)
    try:
        # TFDS's own decoder returns four channels for CMYK and RGBA files.
        records = builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})
    except NotImplementedError:
        raise UsageError(
            f"{builder.data_dir} has no random access. Prepare {name} in another data_dir with "
            "`tfds build --file_format=array_record`."
        ) from None
    channels = 1 if features["image"].shape[-1] == 1 else 3
    return Source(records, tuple(features["label"].names), channels, split, f"{name} {split}")


def _prepare_bundled(data_dir: str | None) -> tfds.core.DatasetBuilder:
    builder = FashionMnistSmall(data_dir=data_dir, file_format="array_record")
    if not builder.data_path.exists():
        print(f"Unpacking {BUNDLED} into {builder.data_dir}", file=sys.stderr, flush=True)
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        # TFDS would announce a download, and there is none.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            builder.download_and_prepare(download_config=offline)
    return builder


def _find_prepared(name: str, data_dir: str | None) -> tfds.core.DatasetBuilder:
    # tfds.builder would go on to look for an unknown name among the community's sets, online.
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError):
        known = [BUNDLED, *tfds.list_builders(with_community_datasets=False)]
    if name.partition(":")[0].partition("/")[0] not in known:
        raise UsageError(
            f"{unknown('data set', name, known, listed=[BUNDLED])} "
            "A TFDS set of your own must be prepared in data.data_dir."
        )
    raise UsageError(
        f"{name} is not prepared in {data_dir or tfds.core.constants.DATA_DIR}. With TensorFlow "
        f"installed, run `tfds build {name} --file_format=array_record`, or set data.data_dir."
    )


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
