"""Reruns the paper's experiments with micro models, and prints the tables of docs/micro-results.md.

python -m experiments.run --data_dir=DIR --workdir=runs/paper --jobs=2

DIR holds cifar10/{train,test}/CLASS and camvid/{images,annotations}/{train,val}. Run it again to
resume: a finished run is left alone, and an unfinished one goes on from its last checkpoint.
"""

import argparse
import fnmatch
import json
from collections.abc import Sequence
from pathlib import Path

from experiments import jobs, plan, tables

_TRAIN = Path(__file__).parents[1] / "train.py"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/paper"))
    parser.add_argument(
        "--jobs", type=int, default=1, help="runs at once, which share out the cores"
    )
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns, such as 'cifar/cvt*'")
    parser.add_argument(
        "--record", action="store_true", help="rewrite docs/micro-results.md from the runs"
    )
    flags = parser.parse_args(arguments)

    runs, workdir = plan.runs(), flags.workdir.expanduser()
    if flags.jobs < 1:
        parser.error("--jobs must be at least 1.")
    chosen: dict[str, None] = {}
    for pattern in flags.only:
        if not (names := fnmatch.filter(runs, pattern)):
            parser.error(f"{pattern!r} matches none of: {', '.join(runs)}.")
        chosen |= dict.fromkeys(names)
    data = f"--config.data.data_dir={flags.data_dir.expanduser().absolute()}"
    commands = {
        name: [str(_TRAIN), *jobs.flags(*runs[name]), data, f"--workdir={workdir / name}"]
        for name in chosen
        if not (workdir / name / "results.json").exists()
    }
    failed = jobs.run(commands, workdir, flags.jobs)

    paths = {name: workdir / name / "results.json" for name in runs}
    results = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    print(*tables.render(results).values(), sep="\n\n")
    if flags.record:
        tables.record(results)
    return 1 if failed else 0


if __name__ == "__main__":
    jobs.interruptibly(main)
