"""Fine-tunes the published Swin-T as the plan lists, and prints each group's table.

python -m experiments.pretrained.run --data_dir=DIR --workdir=runs/pretrained --only 'cifar/*'

DIR is as for experiments.run. A run whose outcomes are in --outcomes is left alone, and an
unfinished one goes on from its last checkpoint.
"""

import argparse
import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from experiments import jobs
from experiments.pretrained import plan
from experiments.tables import markdown
from shiftjax.evaluation.audit.intervals import bootstrapped
from shiftjax.evaluation.metrics import METRICS, statistic
from shiftjax.training.config_files import load_config

Outcomes = Mapping[str, np.ndarray]


def table(group: str, results: Mapping[str, Outcomes]) -> str:
    """Each figure, with its difference from the group's first row and a paired 95% interval."""
    first, *_ = names = [name for name in plan.ROWS if name.startswith(f"{group}/")]
    names = [name for name in names if name in results]
    keys = list(results[names[0]])
    rows = []
    for name in names:
        other = results.get(first, {}) if name != first else {}
        cells = (_cell(key, results[name][key], other.get(key)) for key in keys)
        rows.append([plan.ROWS[name].title, *cells])
    return markdown([group, *(METRICS[key].title for key in keys)], rows)


def _cell(key: str, own: np.ndarray, other: np.ndarray | None) -> str:
    figure = statistic(key)
    if other is None:
        return f"{figure(own):.2f}"
    paired = list(zip(own, other, strict=True))
    difference = bootstrapped(paired, lambda x: figure(x[:, 0]) - figure(x[:, 1]))
    return "{:.2f} ({:+.2f}, from {:+.2f} to {:+.2f})".format(figure(own), *difference)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, default=Path("runs/pretrained"))
    parser.add_argument("--outcomes", type=Path, default=Path(__file__).with_name("recorded"))
    parser.add_argument("--jobs", type=int, default=1, choices=range(1, 65), metavar="N")
    parser.add_argument("--only", default="*", help="a pattern, such as 'camvid/*'")
    flags = parser.parse_args(arguments)
    if not (chosen := fnmatch.filter(plan.ROWS, flags.only)):
        parser.error(f"{flags.only!r} matches none of: {', '.join(plan.ROWS)}.")

    files, commands = {name: flags.outcomes / f"{name}.npz" for name in plan.ROWS}, {}
    for name in (name for name in chosen if not files[name].exists()):
        _, config, changes, _ = plan.ROWS[name]
        places = flags.workdir / name, files[name], load_config(config, changes).data.eval_split
        changes = {**changes, "data.data_dir": flags.data_dir.expanduser().absolute()}
        commands[name] = [
            "-m",
            "experiments.pretrained.outcomes",
            *map(str, places),
            *jobs.flags(config, changes),
        ]
    failed = jobs.run(commands, flags.workdir, flags.jobs)

    results = {name: dict(np.load(file)) for name, file in files.items() if file.exists()}
    for group in dict.fromkeys(name.partition("/")[0] for name in results):
        print(table(group, results), end="\n\n")
    return 1 if failed else 0


if __name__ == "__main__":
    jobs.interruptibly(main)
