"""Working through training runs, a few at a time."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def run(commands: Mapping[str, Sequence[str]], workdir: Path, jobs: int) -> list[str]:
    """Runs Python on each list of arguments, and returns those that failed. Then no more start."""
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


def flags(config: str, changes: Mapping[str, object]) -> list[str]:
    """Those of `shiftjax train` for a config with some keys changed."""
    return [f"--config={config}", *(f"--config.{key}={x}" for key, x in changes.items())]


def _start(arguments: Sequence[str], log: Path, job: int, jobs: int) -> subprocess.Popen[bytes]:
    """A micro model gains little from a second core, so each job keeps to its own."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        process = subprocess.Popen([sys.executable, *arguments], stdout=file, stderr=file)
    if hasattr(os, "sched_setaffinity") and (cores := sorted(os.sched_getaffinity(0))[job::jobs]):
        os.sched_setaffinity(process.pid, cores)  # long before XLA starts its threads
    return process


def interruptibly(main: Callable[[], int]) -> None:
    """Exits with the status of `main`. A signal stops its runs first."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run it again to resume.")
