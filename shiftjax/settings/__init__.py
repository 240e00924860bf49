"""A setting is declared once. Its config key, its flag and its row in the manual follow."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from shiftjax.settings import kinds


class Needs(NamedTuple):
    """A key without which a setting does nothing, its test, and how to set it."""

    key: str
    test: Callable[[Any], bool]
    remedy: str


@dataclasses.dataclass(frozen=True)
class Setting:
    """Something that a user can choose.

    Attributes:
        key: The dotted key of a config. An error calls it by its last part, in backticks.
        default: If that is None, the key takes None as well as values of its `kind`.
        help: Its meaning, in the manual's Markdown.
        commands: Those that take it: `train` as a key, and the others as a flag.
        flag: The flag's name, if it is not the key's last part.
        flag_kind: What the flag takes, if that is not what a config can hold.
        on_resume: Whether a run that goes on needs the `"same"` value, takes `"any"`, or has
            its stored one `"kept"` unless another is given.
    """

    key: str
    default: Any
    kind: kinds.Kind
    help: str
    commands: str = "train"
    flag: str = ""
    flag_kind: kinds.Kind | None = None
    on_resume: Literal["same", "any", "kept"] = "same"
    needs: Needs | None = None

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def option(self) -> str:
        return f"--{self.flag or self.name}"

    @property
    def keyword(self) -> str:
        """What a task's `audit` and `predict` know the flag by."""
        return self.option[2:].replace("-", "_")

    @property
    def key_kind(self) -> kinds.Kind:
        return kinds.optional(self.kind) if self.default is None else self.kind

    @property
    def flag_default(self) -> Any:
        """For a key it is None, which stands for the saved model's own value."""
        return None if "train" in self.commands else self.default


def spellings(settings: Iterable[Setting], spell: Callable[[Setting], str]) -> dict[str, str]:
    """For `settings_spelled`. Only the keys of the data, and those without a section, are named."""
    named = (x for x in settings if x.key.rpartition(".")[0] in ("", "data"))
    return {x.name: spell(x) for x in named}
