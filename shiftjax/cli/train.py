"""`shiftjax train`."""

import argparse
import json
from collections.abc import Sequence

import jax

from shiftjax.cli import process
from shiftjax.cli.flags import Parser
from shiftjax.distributed import hosts
from shiftjax.errors import UsageError, settings_spelled
from shiftjax.evaluation.confusion import without_classes
from shiftjax.tasks import settings_of
from shiftjax.training import config_files

_REMEDIES = {
    "skip_unreadable": "--config.data.skip_unreadable=True",
    "source": "--config.model.name",
}


def run(arguments: Sequence[str]) -> None:
    kinds = {key: x.key_kind for key, x in settings_of("train").items()}
    flags, overrides = (parser := _parser()).parse(arguments, "config", kinds)
    config = config_files.load_config(flags.config, overrides)
    # The trainer is slow to import, so mistakes are reported first.
    if flags.dry_run:
        jax.config.update("jax_platforms", "cpu")  # it needs no accelerator, so it takes none
        from shiftjax.training.dry_run import dry_run

        print(dry_run(config, flags.dry_run))
        return
    if not flags.workdir:
        raise UsageError("Give a folder for the run with --workdir=DIR.")
    with settings_spelled(parser.spellings()):
        _join(flags)
    from shiftjax.training.loop import train

    process.hide_echoes_of_failed_saves()
    try:
        with settings_spelled(_REMEDIES):
            outcome = train(config, flags.workdir)
    except Exception as error:
        hosts.exit_even_alone(2 if isinstance(error, UsageError) else 1)
        raise
    if hosts.is_primary():
        print(json.dumps(without_classes(outcome), indent=2))


def _parser() -> Parser:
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
    parser.add_argument(
        "--dry_run", metavar="TPU", help="only compile the step for a slice such as v5e-16"
    )
    many = parser.add_argument_group("on many hosts")
    many.add_argument(
        "--distributed", action="store_true", help="let JAX find the TPU pod or the Slurm job"
    )
    many.add_argument("--coordinator", metavar="HOST:PORT", help="or: where process 0 listens")
    many.add_argument("--processes", metavar="N", type=int, help="with it: how many there are")
    many.add_argument("--process", metavar="I", type=int, help="and which this is, from 0")
    return parser


def _join(flags: argparse.Namespace) -> None:
    explicit = (flags.coordinator, flags.processes, flags.process)
    if flags.distributed and set(explicit) != {None}:
        raise UsageError("Give --distributed, or --coordinator with its two flags, but not both.")
    if None not in explicit:
        hosts.join(*explicit)
    elif set(explicit) != {None}:
        raise UsageError("Give all of --coordinator=HOST:PORT, --processes=N and --process=I.")
    elif flags.distributed:
        hosts.join_cluster()
    if jax.distributed.is_initialized():
        process.leave_own_cache()
