"""The arguments of the commands that open a saved model."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from shiftjax.cli.flags import Parser
from shiftjax.errors import UsageError
from shiftjax.models.registry import POLICY_OPTIONS


class SourceParser(Parser):
    """Takes a source, `--adaptive` and `--model.KEY=VALUE`."""

    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            command,
            f"SOURCE {usage} [--adaptive] [--model.KEY=VALUE ...]",
            description=description,
            epilog="--model.KEY=VALUE is an option of shiftjax.load, as in --model.image_size=384.",
        )
        self.add_argument(
            "source",
            metavar="SOURCE",
            help="a run's folder, an export, or a Hugging Face name or folder",
        )
        self.add_argument(
            "--adaptive",
            action=argparse.BooleanOptionalAction,
            help="switch the adaptive modules on or off (default: as saved)",
        )

    def parse_with_options(
        self, arguments: Sequence[str]
    ) -> tuple[argparse.Namespace, dict[str, Any]]:
        """Returns the flags, and the options for `load`."""
        usual = ("num_classes", "dtype", "image_size", "window", *POLICY_OPTIONS)
        flags, options = self.parse(arguments, "model", lambda: usual)
        return flags, options if flags.adaptive is None else {"adaptive": flags.adaptive, **options}


def refuse_new_head(options: Mapping[str, Any]) -> None:
    for option in options.keys() & {"num_classes", "task"}:
        raise UsageError(f"--model.{option} would replace the trained head. Leave it out.")
