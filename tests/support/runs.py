"""Starting runs as processes, and reading what they leave in their folders."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path
from typing import NamedTuple

from tensorboardX.proto.event_pb2 import Event

from shiftjax.tasks import TASKS, settings_of

ROOT = Path(__file__).parents[2]
PATIENCE = 600  # seconds, after which a run is taken to hang


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Trainer(subprocess.Popen):
    """`shiftjax train` on some CPU devices."""

    def __init__(self, workdir, flags, devices=1, script=ROOT / "train.py", **options):
        self._files = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        super().__init__(
            [sys.executable, script, f"--workdir={workdir}", *flags],
            env={**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
            stdout=self._files[0],
            stderr=self._files[1],
            **options,
        )

    def outcome(self):
        self.wait(PATIENCE)
        for file in self._files:
            file.seek(0)
        return Outcome(self.returncode, *(file.read() for file in self._files))

    def run_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.poll() is None, self.outcome().stderr
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def __exit__(self, *_):
        self.kill()
        self.wait()
        for file in self._files:
            file.close()


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def two_hosts(workdir, flags, second=(), **options):
    """Two processes on 127.0.0.1 with two devices each. `second` are more flags for process 1."""
    flags = [*flags, f"--coordinator={free_address()}", "--processes=2"]
    with (
        Trainer(workdir, [*flags, "--process=0"], devices=2, **options) as first,
        Trainer(workdir, [*flags, "--process=1", *second], devices=2, **options) as other,
    ):
        yield first, other


def finish(*trainers, status=0):
    outcomes = [trainer.outcome() for trainer in trainers]
    for outcome in outcomes:
        assert outcome.status == status, outcome.stderr
    return outcomes


def as_flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def logged(workdir, tag):
    """The values of one TensorBoard scalar, by step."""
    values = {}
    for path in sorted((workdir / "logs").glob("events*")):
        records = path.read_bytes()
        while records:
            (length,) = struct.unpack("<Q", records[:8])
            event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
            values.update((event.step, x.simple_value) for x in event.summary.value if x.tag == tag)
    return values


def contents(folder):
    """The bytes of each file, but for the empty one that a trainer locks."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def read_results(workdir):
    return json.loads((workdir / "results.json").read_text())


def without_speed(results):
    """All that two runs of one config have in common."""
    return {k: x for k, x in results.items() if not k.endswith(("_per_second", "input_wait"))}


def saved_steps(workdir):
    return sorted(int(x.name) for x in (workdir / "steps").glob("*") if x.name.isdecimal())


def evaluate_settings(task, **given):
    """What `shiftjax evaluate` hands to a task's audit."""
    settings = settings_of("evaluate", TASKS[task]).values()
    return types.SimpleNamespace(**{x.keyword: x.flag_default for x in settings} | given)
