"""One split of a data set, in random access. Workers unpickle it, so it is small."""

import dataclasses
import hashlib
import os
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from tqdm.auto import tqdm

from shiftjax.data import listing

T = TypeVar("T")

BUNDLED = "fashion_mnist_small"

# The arrays of one example, by name, as they are stacked into a batch.
Row = dict[str, Any]

# Larger splits, and those in buckets, would take too long to open file by file.
_MOST_DIGESTED = 200_000
# A change to such a file shows in its length or in all later bytes, so a few blocks identify it.
_COMPRESSED = (".jpeg", ".jpg", ".png", ".webp")
_BLOCKS, _BLOCK_BYTES = 16, 4096


@dataclasses.dataclass(frozen=True)
class Source:
    """One split of a data set.

    Attributes:
        records: What the task reads an example from. For classification each is a dictionary with
            a `label` and an `image`, which is a path or a file's bytes.
        class_names: The name of each label.
        channels: 1 for grey images and 3 for colour.
        split: The name that it was found by, such as `val` where there is no `test`.
        fingerprint: A short text that changes with the examples, and not with where they lie.
        paths: Each record's file, where the records do not know it themselves.
        root: The folder that the names of its files start from.
        is_beside_training: Whether those of the training split start from there too.
        numbers: What `numbered` gives for examples that are records in larger files.
        may_repeat: Whether it goes on from the training split in time, and so may be periodic.
    """

    records: Sequence[Any]
    class_names: tuple[str, ...]
    channels: int
    split: str = ""
    fingerprint: str = ""
    paths: Sequence[str] = ()
    root: str = ""
    is_beside_training: bool = False
    numbers: Any = dataclasses.field(default=(), compare=False)
    may_repeat: bool = False

    # What messages call its examples.
    unit: ClassVar[str] = "images"

    @property
    def file_names(self) -> Iterable[str]:
        """Those of the images, within their split's folder, if they are files."""
        return self.records.names() if isinstance(self.records, FileRecords) else self.paths

    def name(self, index: int) -> str:
        """What a message calls an example."""
        return f"{self.root}/{list(self.file_names)[index]}" if self.root else f"record {index}"

    def digests(self) -> Sequence[str | None]:
        """Identifies each example by its content. None, or no list, is what cannot be told."""
        if len(self.records) > _MOST_DIGESTED or listing.is_remote(self.root):
            return []
        if len(self.numbers):
            return [f"{x:x}" for x in self.numbers.tolist()]
        names = tqdm(self.file_names, "Comparing", leave=False, delay=3, disable=None)
        return [_digest(f"{self.root}/{name}") for name in names]

    def training_digests(self) -> Iterable[str]:
        """What a run that trains on this split records."""
        return filter(None, self.digests())

    def matches(self, digests: Collection[str]) -> list[int]:
        """The indices of the examples that a run has recorded."""
        return [i for i, x in enumerate(self.digests()) if x in digests]

    def without(self, indices: Sequence[int]) -> Self:
        """The same split, less some examples."""
        kept = np.delete(np.arange(len(self.records)), indices).tolist()
        names, mark = list(self.file_names), [self.fingerprint, *map(str, indices)]
        return dataclasses.replace(
            self,
            records=Subset(self.records, kept),
            fingerprint=fingerprint(len(kept), mark),
            paths=[names[i] for i in kept if names],
            numbers=self.numbers[kept] if len(self.numbers) else (),
        )


@dataclasses.dataclass(frozen=True)
class Subset(Sequence[Any]):
    """The `records` at some `indices`, each read only when it is asked for."""

    records: Sequence[Any]
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.records[self.indices[index]]


class FileRecords(Sequence[Any]):
    """Image files under `root`. Their names share one buffer: a million strings would be slow."""

    def __init__(self, root: str, names: Sequence[str], labels: np.ndarray) -> None:
        encoded = list(map(os.fsencode, names))
        self._root, self._names, self._labels = root, b"".join(encoded), labels.astype(np.int32)
        self._starts = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return {"image": f"{self._root}/{self._name(index)}", "label": int(self._labels[index])}

    def names(self) -> Iterable[str]:
        return map(self._name, range(len(self)))

    def _name(self, index: int) -> str:
        return os.fsdecode(self._names[self._starts[index] : self._starts[index + 1]])


def composed(name: str) -> str:
    """One spelling for an accent, which macOS stores apart from its letter and Linux does not."""
    return unicodedata.normalize("NFC", name)


def fingerprint(count: int, lines: Iterable[str]) -> str:
    digest = hashlib.sha256(composed("\n".join(lines)).encode(errors="surrogateescape"))
    return f"{count} examples, sha256 {digest.hexdigest()[:12]}"


def numbered(identity: bytes, places: np.ndarray) -> np.ndarray:
    """Numbers the records of a file so that no other file's have those numbers."""
    return int.from_bytes(hashlib.sha256(identity).digest()[:7]) + places


def spaced(count: int, limit: int | None) -> list[int]:
    """At most `limit` indices below `count`. The first ones alone might all be of one class."""
    taken = min(limit or count, count)
    return (np.arange(taken) * count // taken).tolist()


def in_threads(
    function: Callable[[Any], T], items: Sequence[Any], title: str, threads: int | None = 4
) -> list[T]:
    """Maps a function that reads files, with a progress bar if that takes long."""
    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(function, items)
        return list(tqdm(results, title, len(items), leave=False, delay=3, disable=None))


def _digest(path: str) -> str | None:
    """Of a file's length and its bytes. A file that cannot be read has none."""
    try:
        with Path(path).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.blake2b(str(size).encode(), digest_size=8)
            if not path.lower().endswith(_COMPRESSED):
                return hashlib.file_digest(file, lambda: digest).hexdigest()
            for start in (*range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)), size - _BLOCK_BYTES):
                file.seek(max(start, 0))
                digest.update(file.read(_BLOCK_BYTES))
    except OSError:
        return None
    return digest.hexdigest()
