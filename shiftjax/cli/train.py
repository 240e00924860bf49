"""`shiftjax train`."""

import argparse
import ast
import json
from collections.abc import Sequence
from typing import Any

from shiftjax.errors import UsageError, unknown
from shiftjax.training import config_files

_OVERRIDE = "--config."
_WORDS = {"true": True, "false": False, "none": None}


def run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="shiftjax train",
        usage="%(prog)s --workdir=DIR [--config=FILE_OR_NAME] [--config.KEY=VALUE ...]",
        description="Trains a model and evaluates it. Run it again to resume.",
        epilog="--config.KEY=VALUE changes one key, as in --config.model.name=swin_micro.",
        allow_abbrev=False,
        exit_on_error=False,
    )
    parser.add_argument("--workdir", metavar="DIR", help="for checkpoints, logs and results.json")
    parser.add_argument(
        "--config",
        metavar="FILE_OR_NAME",
        default=config_files.DEFAULT,
        help=f"a file, or one of: {', '.join(config_files.named_configs())} (default: %(default)s)",
    )
    try:
        flags, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(str(error)) from None
    config = config_files.load_config(flags.config, _overrides(others))
    if not flags.workdir:
        raise UsageError("Give a folder for the run with --workdir=DIR.")

    from shiftjax.training.loop import train  # slow to import, so mistakes are reported first

    print(json.dumps(train(config, flags.workdir), indent=2))


def _overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Reads `--config.KEY=VALUE` and `--config.KEY VALUE`."""
    overrides, remaining = {}, list(arguments)
    while remaining:
        flag, equals, text = remaining.pop(0).partition("=")
        if not flag.startswith(_OVERRIDE):
            keys = config_files.flatten(config_files.complete({}))
            usual = ["--workdir", "--config"]
            valid = [*usual, *(_OVERRIDE + key for key in keys)]
            raise unknown("flag", flag, valid, listed=[*usual, f"{_OVERRIDE}KEY"])
        if not equals and (not remaining or remaining[0].startswith("--")):
            raise UsageError(f"{flag} needs a value: {flag}=VALUE.")
        overrides[flag.removeprefix(_OVERRIDE)] = _value(text if equals else remaining.pop(0))
    return overrides


def _value(text: str) -> Any:
    """Reads a Python literal, a pair of boundaries such as `open,circular`, or else plain text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        words = tuple(word.strip() for word in text.strip("()[]").split(","))
        return words if len(words) > 1 and all(map(str.isalpha, words)) else text
