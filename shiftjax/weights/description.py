"""What is stored beside a model's weights so that they can be used again."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from shiftjax.errors import UsageError
from shiftjax.preprocessing import Preprocessing

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Metadata:
    """What a model's inputs and outputs mean.

    Attributes:
        class_names: The name of each logit.
        preprocessing: Call it on an image to get the model's input.
    """

    class_names: tuple[str, ...]
    preprocessing: Preprocessing


@dataclasses.dataclass(frozen=True)
class Description:
    """A model's name with all its options, and its metadata."""

    name: str
    options: Mapping[str, Any]
    metadata: Metadata

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        if stored.get("format_version") != FORMAT_VERSION:
            raise UsageError(
                f"This model has format version {stored.get('format_version')}, and this shiftjax "
                f"reads version {FORMAT_VERSION}. Upgrade shiftjax."
            )
        preprocessing = Preprocessing(**_with_tuples(stored["metadata"]["preprocessing"]))
        metadata = Metadata(tuple(stored["metadata"]["class_names"]), preprocessing)
        return cls(stored["name"], _with_tuples(stored["options"]), metadata)


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(x) if isinstance(x, list) else x for key, x in stored.items()}
