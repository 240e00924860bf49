"""Labelled images in random access. Workers unpickle these, so they are small and need no TFDS."""

import dataclasses
import functools
import hashlib
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shiftjax.errors import UsageError, one_line

Record = dict[str, Any]

# What is needed of tf.train.Example's schema, which otherwise comes only with TFDS or TensorFlow.
_EXAMPLE_SCHEMA = """
name: "example.proto"
message_type {name: "Bytes" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES}}
message_type {name: "Ints" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64}}
message_type {name: "Feature"
  field {name: "bytes" number: 1 type_name: "Bytes"}
  field {name: "ints" number: 3 type_name: "Ints"}}
message_type {name: "Entry"
  field {name: "key" number: 1 type: TYPE_STRING}
  field {name: "value" number: 2 type_name: "Feature"}}
message_type {name: "Features"
  field {name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry"}}
message_type {name: "Example" field {name: "features" number: 1 type_name: "Features"}}
"""


@dataclasses.dataclass(frozen=True)
class Source:
    """One split of a data set.

    Attributes:
        records: Dictionaries with a `label` and an `image`, which is a path or a file's bytes.
        class_names: The name of each label.
        channels: 1 for grey images and 3 for colour.
        split: The name that it was found by, such as `val` where there is no `test`.
        fingerprint: A short text that changes with the examples, and not with where they lie.
    """

    records: Sequence[Record]
    class_names: tuple[str, ...]
    channels: int
    split: str = ""
    fingerprint: str = ""

    @property
    def file_names(self) -> Iterable[str]:
        """Those of the images, within their split's folder, if they are files."""
        return self.records.names() if isinstance(self.records, FileRecords) else ()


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


@dataclasses.dataclass(frozen=True)
class ExampleRecords(Sequence[Any]):
    """Serialised `tf.train.Example`s. `classes` takes stored labels to ours, if they differ."""

    examples: Any
    where: str
    image_key: str
    label_key: str
    classes: Mapping[int, int] | None = None

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        try:
            features = parse_example(self.examples[index])
            image, label = features[self.image_key][0], features[self.label_key][0]
        except (RuntimeError, ValueError, LookupError) as error:
            raise UsageError(
                f"Cannot read example {index} of {self.where}: {one_line(error).rstrip('.')}. "
                "Copy or prepare the set again."
            ) from None
        return {"image": image, "label": self.classes[label] if self.classes else label}


def parse_example(serialised: bytes) -> dict[str, Sequence[Any]]:
    """Returns the bytes or the integers of each feature."""
    from google.protobuf.message import DecodeError

    try:
        entries = _example_class().FromString(serialised).features.entries
    except DecodeError:
        raise ValueError("It is no tf.train.Example") from None
    return {x.key: x.value.bytes.value or x.value.ints.value for x in entries}


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(_EXAMPLE_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]


def composed(name: str) -> str:
    """One spelling for an accent, which macOS stores apart from its letter and Linux does not."""
    return unicodedata.normalize("NFC", name)


def fingerprint(count: int, lines: Iterable[str]) -> str:
    digest = hashlib.sha256(composed("\n".join(lines)).encode(errors="surrogateescape"))
    return f"{count} examples, sha256 {digest.hexdigest()[:12]}"
