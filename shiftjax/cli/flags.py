"""Reading the command line, with mistakes reported in one line."""

import argparse
import ast
import contextlib
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from shiftjax.errors import UsageError, unknown
from shiftjax.settings import Setting, kinds

_WORDS = {"true": True, "false": False, "none": None}


class Parser(argparse.ArgumentParser):
    """A parser that also takes any `--GROUP.KEY=VALUE` or `--GROUP.KEY VALUE`."""

    def __init__(self, command: str, usage: str, **texts: Any) -> None:
        super().__init__(f"shiftjax {command}", f"%(prog)s {usage}", allow_abbrev=False, **texts)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def add_setting(self, setting: Setting, group: Any, flags: Mapping[str, str]) -> None:
        """Adds a flag that is absent from the result unless it is given.

        Its help names other settings by their `flags`, and leaving it out stands for None.
        """

        def value(text: str) -> Any:
            if kind in (kinds.TEXT, kinds.LIST):
                return text
            for read in (float, int, _value):  # Python has no literal `nan` or `007`
                with contextlib.suppress(ValueError):
                    if kind.accepts(found := read(text)):
                        return found
            message = f"{setting.option} must be {kind.expected}, got {text}"
            raise argparse.ArgumentError(None, message)

        kind, default = setting.flag_kind or setting.kind, setting.flag_default
        text, words = setting.help, {**flags, "None": "The default"}
        if setting.default is not None:  # then only its key can be None
            text = re.sub(r" `None`[^.]*\.", "", text)
        text = re.sub("`(.*?)`", lambda x: words.get(x[1], x[1]), text).replace("%", "%%")
        text += f" Default: {default}." if default else ""
        form = {"action": "store_true"} if kind is kinds.FLAG else {"type": value}
        group.add_argument(setting.option, help=text, default=argparse.SUPPRESS, **form)

    def spellings(self) -> dict[str, str]:
        """For `settings_spelled`: each flag by its plain name."""
        return {x.dest: x.option_strings[0] for x in self._actions if x.option_strings}

    def parse(
        self, arguments: Sequence[str], group: str, keys: Mapping[str, kinds.Kind | None]
    ) -> tuple[argparse.Namespace, dict[str, Any]]:
        """Returns the ordinary flags, and the group's values by key.

        `keys` has what to offer for a mistyped flag, with what each key accepts.
        """
        prefix, remaining = f"--{group}.", list(arguments)
        ordinary, values = [], {}
        while remaining:
            argument = remaining.pop(0)
            flag, equals, text = argument.partition("=")
            if not flag.startswith(prefix):
                ordinary.append(argument)
            elif equals or (remaining and not remaining[0].startswith("--")):
                key = flag.removeprefix(prefix)
                values[key] = _value_of_kind(text if equals else remaining.pop(0), keys.get(key))
            else:
                raise UsageError(f"{flag} needs a value: {flag}=VALUE.")

        flags, others = self.parse_known_intermixed_args(ordinary)
        if others:
            usual = [name for name in self._option_string_actions if name not in ("-h", "--help")]
            valid = [*usual, *(prefix + key for key in keys)]
            kind = "flag" if others[0].startswith("-") else "argument"
            raise unknown(kind, others[0].partition("=")[0], valid, listed=[*usual, f"{prefix}KEY"])
        return flags, values


def _value_of_kind(text: str, kind: Any) -> Any:
    """The first reading that a key accepts, so that a folder may be `2024` or `cats,dogs`."""
    names = tuple(name.strip() for name in text.strip("()[]").split(","))
    readings = [tuple(x) if isinstance(x, list) else x for x in (_value(text), text, names)]
    return next((x for x in readings if kind and kind.accepts(x)), readings[0])


def _value(text: str) -> Any:
    """Reads a Python literal, a pair of boundaries such as `open,circular`, or else plain text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        with warnings.catch_warnings(action="ignore"):  # of text that is nearly Python
            return ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        words = tuple(word.strip() for word in text.strip("()[]").split(","))
        return words if len(words) > 1 and all(map(str.isalpha, words)) else text
