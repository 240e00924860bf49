"""Teaches mkdocstrings two of this package's habits. mkdocs.yml loads it."""

import re
from typing import Any

import griffe

# A subclass of these gets a constructor from its fields, as a dataclass does.
_RECORDS = ("flax.linen.Module", "typing.NamedTuple", "shiftjax.layers.attention.WindowAttention")


class Styles(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Only under the plural heading is a doctest set as code."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        """Has the signature of a linen module or a named tuple shown, with its defaults."""
        if any(getattr(base, "canonical_path", base) in _RECORDS for base in cls.bases):
            name = griffe.ExprName("dataclasses.dataclass")
            cls.decorators.append(griffe.Decorator(name, lineno=None, endlineno=None))
