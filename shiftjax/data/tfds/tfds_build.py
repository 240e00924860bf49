"""Building TFDS sets as ArrayRecord files."""

import contextlib
import importlib.util
import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from PIL import Image

from shiftjax.data import listing
from shiftjax.data.fashion_mnist import CLASS_NAMES, read_split
from shiftjax.data.tfds import tfds_sets
from shiftjax.data.tfds.tfds_sets import Builder
from shiftjax.errors import UsageError
from shiftjax.log import say


class FashionMnistSmall(tfds.core.GeneratorBasedBuilder):
    """The first 1,000 training and 200 test images of each class. Nothing is downloaded."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(28, 28, 1)),
            "label": tfds.features.ClassLabel(names=CLASS_NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            homepage="https://github.com/zalandoresearch/fashion-mnist",
            citation="Xiao, Rasul and Vollgraf, Fashion-MNIST, arXiv:1708.07747, 2017.",
            license="MIT, copyright 2017 Zalando SE",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {split: self._generate_examples(split) for split in ("train", "test")}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        images, labels = read_split(split)
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            # TFDS needs TensorFlow to encode an array, but not a Pillow image.
            yield index, {"image": Image.fromarray(image), "label": int(label)}


def unpack_bundled(data_dir: str) -> None:
    name = FashionMnistSmall.name
    say(f"Unpacking {name} into {data_dir}")
    # TFDS would announce a download, and there is none.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        _build(lambda x: FashionMnistSmall(data_dir=x, file_format="array_record"), data_dir, None)


def build(name: str, data_dir: str, manual_dir: str | None) -> None:
    """Downloads and builds a set of TFDS's catalogue."""
    # Asked first, because TFDS would find out only after its download.
    if not _has_tensorflow():
        raise UsageError(
            f'Preparing {name} needs TensorFlow. Run pip install ".[prepare]" in your clone of '
            "shiftjax."
        )
    manual_dir = listing.absolute(manual_dir or f"{data_dir}/downloads/manual")

    def create(folder: str) -> Builder:
        builder = tfds.builder(name, data_dir=folder, file_format="array_record")
        tfds_sets.feature_keys(builder.info)
        if (needs := builder.MANUAL_DOWNLOAD_INSTRUCTIONS) and not _has_files(manual_dir):
            raise UsageError(
                f"{name} is downloaded by hand, and there is nothing in {manual_dir}. Give its "
                f"folder with `manual_dir`. TFDS says: {' '.join(needs.split())}"
            )
        return builder

    try:
        _build(create, data_dir, manual_dir)
    except UsageError:
        raise
    except Exception as error:  # each set has its own code, downloads and ways to fail
        cause = " ".join(str(error).split())[:600] or repr(error)
        raise UsageError(f"Cannot prepare {name}: {cause}") from None


def _has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def _has_files(folder: str) -> bool:
    return listing.is_folder(folder) and bool(listing.filesystem(folder).ls(folder))


def _build(create: Callable[[str], Builder], data_dir: str, manual_dir: str | None) -> None:
    if listing.is_remote(data_dir):  # ArrayRecord reads from buckets, but cannot write to them
        with tempfile.TemporaryDirectory() as local:
            _build(create, local, manual_dir)
            _upload(Path(local), data_dir)
        return
    builder = create(data_dir)
    config = tfds.download.DownloadConfig(try_download_gcs=False, manual_dir=manual_dir)
    try:
        builder.download_and_prepare(download_config=config)
    except OSError:
        # TFDS builds in a folder of its own and renames it. Another process may have been first.
        if not tfds.core.Path(builder.data_dir, "features.json").exists():
            raise


def _upload(local: Path, data_dir: str) -> None:
    built = [x for x in local.rglob("*") if x.is_file() and local / "downloads" not in x.parents]
    # TFDS takes a set to exist once it has features.json.
    for path in sorted(built, key=lambda path: path.name == "features.json"):
        target = f"{data_dir}/{path.relative_to(local).as_posix()}"
        # Another process may be reading what it has uploaded, and has built the same files.
        with contextlib.suppress(FileExistsError):
            listing.filesystem(target).put_file(str(path), target, mode="create")
