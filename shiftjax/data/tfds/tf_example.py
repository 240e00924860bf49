"""Reading serialised `tf.train.Example`s. Workers unpickle these, so they need no TFDS."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from shiftjax.errors import UsageError, one_line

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
