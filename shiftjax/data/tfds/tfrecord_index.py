"""Random access to TFRecord files as they are, through an index of where each record starts."""

import hashlib
import io
import json
import os
import shlex
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shiftjax.data import listing
from shiftjax.data.source import in_threads
from shiftjax.data.tfds.tf_example import parse_example
from shiftjax.errors import UsageError

INDEX = "shiftjax_index.npz"
IMAGE_KEY, LABEL_KEY = "image/encoded", "image/class/label"

_NAME_KEYS = ("image/class/synset", "image/class/text")
# A record is its length in 8 bytes, a checksum of 4, the data, and another checksum.
_HEAD, _TAIL = 12, 4
# Up to this size, local files are indexed each time they are opened, and nothing is written.
_QUICK_BYTES = 2**30


class Shard(NamedTuple):
    """One file. `starts` ends with its size. The rest is read only if TFDS does not describe it."""

    starts: np.ndarray
    labels: np.ndarray
    class_names: dict[int, str]


class Reader:
    """The records of some files, or those at `indices` among them."""

    def __init__(self, folder: str, shards: Mapping[str, Shard], indices: np.ndarray) -> None:
        starts = [shard.starts for shard in shards.values()]
        self._paths = [f"{folder}/{name}" for name in shards]
        self._files = np.repeat(range(len(starts)), [len(x) - 1 for x in starts])[indices]
        self._starts = np.concatenate([x[:-1] for x in starts])[indices] + _HEAD
        self._ends = np.concatenate([x[1:] for x in starts])[indices] - _TAIL

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> bytes:
        path, start, end = self._paths[self._files[index]], self._starts[index], self._ends[index]
        return listing.filesystem(path).cat_file(path, start=int(start), end=int(end))


def read_index(
    folder: str, names: Sequence[str], *, labelled: bool, build: bool = False
) -> dict[str, Shard]:
    """Returns the index of these files. With `build` it is made, if need be, and saved."""
    listed = listing.filesystem(folder).find(folder, detail=True, maxdepth=2)
    prefix = len(folder.removeprefix("gs://")) + 1
    sizes = {path[prefix:]: info["size"] for path, info in listed.items()}
    for saved in map(_load, _places(folder)):
        if all(name in saved and saved[name].starts[-1] == sizes[name] for name in names):
            return {name: saved[name] for name in names}
    if not build and (listing.is_remote(folder) or sum(sizes[x] for x in names) > _QUICK_BYTES):
        raise UsageError(
            f"The TFRecord files in {folder} need an index. Run `shiftjax prepare "
            f"{shlex.quote(folder)}`, which adds one small file and changes none."
        )
    shards = in_threads(lambda x: _scan(f"{folder}/{x}", sizes[x], labelled), names, "Indexing", 8)
    index = dict(zip(names, shards, strict=True))
    if build:
        _save(folder, index)
    return index


def _scan(path: str, size: int, labelled: bool) -> Shard:
    starts, labels, class_names = [0], [], {}
    with listing.filesystem(path).open(path) as file:
        while starts[-1] < size:
            file.seek(starts[-1])
            length = int.from_bytes(file.read(_HEAD)[:8], "little")
            starts.append(starts[-1] + _HEAD + length + _TAIL)
            if starts[-1] > size:
                raise UsageError(
                    f"{path} is truncated, compressed or no TFRecord file. Copy it again, or "
                    "decompress it."
                )
            if labelled:
                label, name = _label(file.read(length), path)
                labels.append(label)
                class_names[label] = name
    return Shard(np.array(starts, np.int64), np.array(labels, np.int64), class_names)


def _label(record: bytes, path: str) -> tuple[int, str]:
    try:
        features = parse_example(record)
    except ValueError:
        features = {}
    label = next(iter(features.get(LABEL_KEY, ())), None)
    if not features.get(IMAGE_KEY) or not isinstance(label, int):
        raise UsageError(
            f"The records of {path} need {IMAGE_KEY} and an integer {LABEL_KEY}, or else the "
            f"features.json of TFDS beside them. They have {sorted(features)}."
        )
    names = (features[key][0].decode(errors="replace") for key in _NAME_KEYS if features.get(key))
    return label, next(filter(None, names), str(label))


def _places(folder: str) -> tuple[str, str]:
    """Beside the files or, since shared data sets are often read-only, in the user's cache."""
    cache = listing.cache_folder()
    return f"{folder}/{INDEX}", f"{cache}/{hashlib.sha256(os.fsencode(folder)).hexdigest()}.npz"


def _load(path: str) -> dict[str, Shard]:
    try:
        arrays = np.load(io.BytesIO(listing.filesystem(path).cat_file(path)))
        return {
            name: Shard(arrays[f"starts{i}"], arrays[f"labels{i}"], dict(class_names))
            for i, (name, class_names) in enumerate(json.loads(arrays["shards"].item()))
        }
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
        return {}


def _save(folder: str, index: Mapping[str, Shard]) -> None:
    arrays: dict = {"shards": json.dumps([(x, [*index[x].class_names.items()]) for x in index])}
    for i, shard in enumerate(index.values()):
        arrays |= {f"starts{i}": shard.starts, f"labels{i}": shard.labels}
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    beside, cached = _places(folder)
    try:
        _write(beside, buffer.getvalue())
    except OSError:
        _write(cached, buffer.getvalue())


def _write(path: str, data: bytes) -> None:
    """A file appears whole or not at all, as an object in a bucket does by itself."""
    if listing.is_remote(path):
        listing.filesystem(path).pipe_file(path, data)
        return
    (folder := Path(path).parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        (draft := Path(scratch, INDEX)).write_bytes(data)
        draft.replace(path)
