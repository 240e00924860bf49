"""Fine-tunes the published Swin-T as the plan lists, and prints each group's table.

python -m experiments.pretrained.run --data_dir=DIR --outcomes=runs/outcomes

DIR is as for experiments.run. A run whose outcomes are in --outcomes is left alone, and an
unfinished one goes on from its last checkpoint.
"""

import argparse
import fnmatch
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from experiments import jobs
from experiments.pretrained import plan, tables
from experiments.tables import filled_with
from shiftjax.training.config_files import load_config

_WORKER = "experiments.pretrained.outcomes"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/pretrained"))
    parser.add_argument("--outcomes", type=Path, default=tables.RECORDED)
    parser.add_argument("--jobs", type=int, default=1, choices=range(1, 65), metavar="N")
    parser.add_argument("--only", default="*", help="a pattern, such as 'camvid/*'")
    parser.add_argument("--record", action="store_true", help="rewrite docs/results.md")
    flags = parser.parse_args(arguments)
    if not (chosen := fnmatch.filter(plan.ROWS, flags.only)):
        parser.error(f"{flags.only!r} matches none of: {', '.join(plan.ROWS)}.")

    if flags.record and flags.outcomes != tables.RECORDED:
        parser.error(f"The page is made from {tables.RECORDED}. Leave out --outcomes to record.")

    files = {name: flags.outcomes / f"{name}.npz" for name in plan.ROWS | plan.VARIANTS}
    commands = {}
    for name in chosen:
        options: dict[str, Any] = {name: {}}
        options |= {key: x.options for key, x in plan.variants_of(name).items()}
        if missing := {str(files[key]): x for key, x in options.items() if not files[key].exists()}:
            _, config, changes, _ = plan.ROWS[name]
            split = load_config(config, changes).data.eval_split
            changes = {**changes, "data.data_dir": flags.data_dir.expanduser().absolute()}
            arguments = str(flags.workdir / name), split, json.dumps(missing)
            commands[name] = ["-m", _WORKER, *arguments, *jobs.flags(config, changes)]
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the jobs share a GPU
    failed = jobs.run(commands, flags.workdir, flags.jobs)

    rendered = tables.render(tables.read(flags.outcomes))
    print(*rendered.values(), sep="\n\n")
    if flags.record and not failed:
        tables.PAGE.write_text(filled_with(tables.PAGE.read_text("utf-8"), rendered), "utf-8")
    return 1 if failed else 0


if __name__ == "__main__":
    jobs.interruptibly(main)
