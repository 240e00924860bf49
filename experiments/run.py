"""Reruns the paper's experiments with micro models, and prints the tables of docs/results.md.

python -m experiments.run --data_dir=DIR --workdir=runs/paper --jobs=2

DIR holds cifar10/{train,test}/CLASS and camvid/{images,annotations}/{train,val}. Run it again to
resume: a finished run is left alone, and an unfinished one goes on from its last checkpoint.
"""

import argparse
import fnmatch
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments import plan, tables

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
        "--record", action="store_true", help="rewrite docs/results.md from the runs"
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
        name: [*_flags(*runs[name]), data, f"--workdir={workdir / name}"]
        for name in chosen
        if not (workdir / name / "results.json").exists()
    }
    failed = _train(commands, workdir, flags.jobs)

    paths = {name: workdir / name / "results.json" for name in runs}
    results = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    print(*tables.render(results).values(), sep="\n\n")
    if flags.record:
        tables.record(results)
    return 1 if failed else 0


def _flags(config: str, changes: Mapping[str, Any]) -> list[str]:
    return [f"--config={config}", *(f"--config.{key}={x}" for key, x in changes.items())]


def _train(commands: Mapping[str, Sequence[str]], workdir: Path, jobs: int) -> list[str]:
    """Works through the runs, and returns those that failed. None is started after a failure."""
    waiting = list(commands)
    failed: list[str] = []
    running: dict[int, tuple[str, subprocess.Popen[bytes]]] = {}
    try:
        while running or (waiting and not failed):
            for job in range(jobs):
                if job not in running and waiting and not failed:
                    name = waiting.pop(0)
                    print(f"Training {name}, with {len(waiting)} more to come", flush=True)
                    running[job] = name, _start(commands[name], workdir / f"{name}.log", job, jobs)
            time.sleep(0.5)
            for job, (name, process) in list(running.items()):
                if process.poll() is not None:
                    del running[job]
                if process.returncode:
                    failed.append(name)
                    last = (workdir / f"{name}.log").read_text(errors="replace").splitlines()[-1:]
                    print(f"{name} failed:", *last, file=sys.stderr)
    finally:
        for _, process in running.values():
            process.terminate()  # it saves before it stops
            process.wait()
    return failed


def _start(flags: Sequence[str], log: Path, job: int, jobs: int) -> subprocess.Popen[bytes]:
    """A micro model gains little from a second core, so each job keeps to its own."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        process = subprocess.Popen([sys.executable, _TRAIN, *flags], stdout=file, stderr=file)
    if hasattr(os, "sched_setaffinity") and (cores := sorted(os.sched_getaffinity(0))[job::jobs]):
        os.sched_setaffinity(process.pid, cores)  # long before XLA starts its threads
    return process


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run it again to resume.")
