"""How many workers a machine gets, and which sets it keeps in memory."""

import multiprocessing
import subprocess
import sys

import jax
import numpy as np
import pytest

from shiftjax.data.pipeline import loader, machine, workers
from shiftjax.data.pipeline.machine import Cache

GIB, PIECE = 2**30, 16 * 224 * 224 * 3


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(machine, "memory", lambda: 100 * GIB)


@pytest.mark.parametrize(("cores", "expected"), [(1, 1), (2, 2), (16, 14), (200, 16)])
def test_workers_follow_the_cores_beside_an_accelerator(cores, expected, accelerator, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    assert machine.usual_workers() == expected
    monkeypatch.setattr(machine, "memory", lambda: GIB // 2)
    assert machine.usual_workers() == 1


def test_model_on_a_cpu_keeps_the_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    assert machine.usual_workers() == 0


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_memory_is_a_quarter_of_a_jobs_limit(line, file, tmp_path, monkeypatch):
    for name, text in {"own": line, file: 4000, "job/step/memory.max": "max"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.memory() == 1000


@pytest.mark.parametrize(
    ("room", "expected"),
    [(48 * 2**20, (4, 1)), (300 * 2**20, (16, 2)), (GIB, (16, 4)), (9, (0, 0))],
)
def test_workers_and_their_queues_fit_in_shared_memory(room, expected, monkeypatch, capsys):
    monkeypatch.setattr(machine, "shared_memory", lambda: room)
    assert workers.within_limits(16, 64, PIECE) == expected
    assert ("/dev/shm" in capsys.readouterr().err) == (expected[0] < 16)


@pytest.mark.parametrize("is_daemon", [False, True])
def test_without_shared_memory_or_inside_a_pool_a_thread_reads(is_daemon, monkeypatch):
    monkeypatch.setattr(machine, "shared_memory", lambda: GIB * is_daemon)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", is_daemon)
    monkeypatch.setattr(loader, "in_processes", None)
    (batch,) = loader.stacked(lambda index: {"index": index}, range(1), 3, processes=2)
    assert batch["index"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("room", "expected", "loads"), [(10**6, 1000, 9), (10**4, 1000, 18), (10**4, 0, 13)]
)
def test_set_is_kept_whole_or_not_at_all_and_never_beyond_its_room(
    room, expected, loads, monkeypatch
):
    monkeypatch.setattr(machine, "memory", lambda: room)
    cache, loaded = Cache(9, expected), []

    def load(index):
        loaded.append(index)
        return np.full(1000, index, np.uint8), index

    assert [cache.get(index % 9, load)[1] for index in range(18)] == [*range(9)] * 2
    assert len(loaded) == loads


# It has no guard, on a machine with many cores, a GPU and few descriptors.
SCRIPT = """
import multiprocessing, resource
import jax, joblib
from shiftjax.data.pipeline import loader

print("started", flush=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (290, 290))
jax.default_backend, joblib.cpu_count = lambda: "gpu", lambda: 64

def example(index, rng):
    return {"index": index}

batches = loader.training_batches(range(9), example, batch_size=9, seed=0, steps=range(99))
print(*sorted(next(batches)["index"]), "from", len(multiprocessing.active_children()))
assert __spec__ is None
"""


@pytest.mark.slow
def test_script_without_a_guard_runs_once_with_the_workers_that_it_has_room_for(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    run = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "started\n0 1 2 3 4 5 6 7 8 from 2\n"), run.stderr
    assert "the limit on open files" in run.stderr
