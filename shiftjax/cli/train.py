"""`shiftjax train`."""

import json
from collections.abc import Sequence

from shiftjax.cli.flags import Parser
from shiftjax.errors import UsageError
from shiftjax.training import config_files


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "train",
        "--workdir=DIR [--config=FILE_OR_NAME] [--config.KEY=VALUE ...]",
        description="Trains a model and evaluates it. Run it again to resume.",
        epilog="--config.KEY=VALUE changes one key, as in --config.model.name=swin_micro.",
    )
    parser.add_argument("--workdir", metavar="DIR", help="for checkpoints, logs and results.json")
    parser.add_argument(
        "--config",
        metavar="FILE_OR_NAME",
        default=config_files.DEFAULT,
        help=f"a file, or one of: {', '.join(config_files.named_configs())} (default: %(default)s)",
    )
    flags, overrides = parser.parse(
        arguments, "config", lambda: list(config_files.flatten(config_files.complete({})))
    )
    config = config_files.load_config(flags.config, overrides)
    if not flags.workdir:
        raise UsageError("Give a folder for the run with --workdir=DIR.")

    from shiftjax.training.loop import train  # slow to import, so mistakes are reported first

    print(json.dumps(train(config, flags.workdir), indent=2))
