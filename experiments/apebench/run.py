"""Trains the forecasters of docs/apebench.md, and prints its tables.

python -m experiments.apebench.run --python=apebench/bin/python

Each rival trains for the CPU time that our model's steps take. Run it again to resume.
"""

import argparse
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from experiments import jobs
from experiments.apebench import plan, tables

# Hands a job, with the cores that it was given, to another Python.
_HAND_OVER = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--python", required=True, help="that of an environment with APEBench")
    add("--workdir", type=Path, default=Path("runs/apebench"))
    add("--jobs", type=int, default=1, help="runs at once, which share out the cores")
    add("--scenarios", nargs="+", choices=plan.SCENARIOS, default=[*plan.SCENARIOS])
    add("--steps", type=int, help="of our model, which sets the training time of all networks")
    add("--record", action="store_true", help="rewrite docs/apebench.md from the runs")
    flags = parser.parse_args()
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(flags.workdir.absolute() / "cache"))

    results = {name: _scenario(name, flags) for name in flags.scenarios}
    print(*tables.render(results).values(), sep="\n\n")
    if flags.record:
        tables.record(results)
    return 0


def _scenario(name: str, flags: argparse.Namespace) -> dict[str, Any]:
    size = plan.SCENARIOS[name].size
    size = size._replace(steps=flags.steps or size.steps)
    timed = plan.timed_on(name)
    results = _done(timed, {"paces": plan.timing_job(timed, size)}, flags)
    rivals = plan.rival_jobs(name, size, results["paces"]["found"])
    return results | _done(name, plan.our_jobs(name, size) | rivals, flags)


def _done(name: str, wanted: Mapping[str, plan.Job], flags: argparse.Namespace) -> dict[str, Any]:
    """Simulates a scenario and runs its jobs, as far as that is still to do."""
    folder = flags.workdir.absolute() / name
    data, paths = folder / "data", {job: folder / f"{job}.json" for job in wanted}

    def run(commands: Mapping[str, list[Any]]) -> None:
        started = {}
        for job, (module, *arguments) in commands.items():
            python = ["-c", _HAND_OVER, flags.python] * (module != "ours")
            own = ["-m", f"experiments.apebench.{module}", *map(str, arguments)]
            started[f"{name}/{job}"] = python + own
        if jobs.run(started, flags.workdir, flags.jobs):
            raise SystemExit(1)

    def finished() -> dict[str, Any]:
        return {job: json.loads(x.read_text()) for job, x in paths.items() if x.exists()}

    if any(x["settings"] != wanted[job][1] for job, x in finished().items()):
        raise SystemExit(f"{folder} has runs with other settings. Give another --workdir.")
    if not (data / "test.npy").exists():  # which is written last
        run({"data": ["simulate", name, data, "--validation", 1]})
    left = ((job, *wanted[job]) for job in wanted if not paths[job].exists())
    run({job: [module, paths[job], data, json.dumps(given)] for job, module, given in left})
    return finished()


if __name__ == "__main__":
    jobs.interruptibly(main)
