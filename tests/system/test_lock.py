"""One trainer to a workdir, on a disk and in a bucket."""

import contextlib
import errno
import fcntl
import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import chex
import pytest
from etils import epath

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.training.checkpoints import lock
from shiftjax.training.checkpoints.lock import WorkdirLock
from shiftjax.training.experiment import create_experiment
from shiftjax.training.loop import train
from tests.support.bucket import Blob
from tests.support.runs import Trainer, contents, finish, read_results, saved_steps, without_speed


@pytest.fixture(params=["disk", "bucket"])
def workdir(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    is_local = request.param == "disk"
    return epath.Path(tmp_path if is_local else request.getfixturevalue("bucket").url) / "run"


def attempt(workdir):
    with contextlib.suppress(UsageError):
        return WorkdirLock(workdir)


def test_one_of_those_that_start_together_gets_the_lock_and_frees_it(workdir):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            (holder,) = filter(None, pool.map(attempt, [workdir] * 4))
            holder.check()
            holder.close()


def test_lease_from_another_machine_holds_while_it_is_renewed(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_RENEWAL_SECONDS", 0.25)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    first = WorkdirLock(workdir := epath.Path(bucket.url))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    assert attempt(workdir) is None

    first._lock._ended.set()  # it stalls
    with contextlib.closing(WorkdirLock(workdir)), pytest.raises(UsageError, match="took over"):
        first.check()
    first.close()


def test_lease_is_taken_beside_the_object_that_stands_for_its_folder(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    bucket.objects["run/.lease/"] = Blob(b"", 1)
    with contextlib.closing(WorkdirLock(workdir := epath.Path(bucket.url) / "run")) as first:
        first.check()
        assert attempt(workdir) is None


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_without_flock_the_refusal_names_the_marker_to_delete(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / ".lock").write_text("4321\nanother-host\n")
    with pytest.raises(UsageError, match="lacks flock: delete") as caught:
        WorkdirLock(epath.Path(tmp_path))
    epath.Path(re.search(r"delete (.*)\.$", str(caught.value))[1]).unlink()
    with contextlib.closing(WorkdirLock(epath.Path(tmp_path))):
        assert attempt(epath.Path(tmp_path)) is None


def test_second_trainer_is_refused_before_it_writes(run_copy, tiny_config):
    before = contents(run_copy)
    first = WorkdirLock(epath.Path(run_copy))
    with contextlib.closing(first), pytest.raises(UsageError, match="Another trainer is running"):
        train(tiny_config(), run_copy)
    assert contents(run_copy) == before


@pytest.mark.slow
def test_ctrl_c_saves_and_the_run_ends_on_the_same_bits(finished_run, tiny_flags, tmp_path):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    flags = [*tiny_flags, "--config.checkpoint_every=5"]
    with Trainer(tmp_path, flags, preexec_fn=as_in_a_terminal) as trainer:
        trainer.run_until(lambda: saved_steps(tmp_path))
        trainer.send_signal(signal.SIGINT)
        (outcome,) = finish(trainer, status=130)
    assert f"Saved step {saved_steps(tmp_path)[-1]} after Ctrl-C" in outcome.stderr
    with Trainer(tmp_path, flags) as trainer:
        finish(trainer)
    assert without_speed(read_results(tmp_path)) == without_speed(read_results(finished_run))


def test_refusal_to_lengthen_a_run_says_how_to_go_on_from_it(run_copy, tiny_config):
    with pytest.raises(UsageError) as caught:
        train(tiny_config({"total_steps": 90}), run_copy)
    (flag,) = shlex.split(re.search(r"and add (.*)\.$", str(caught.value))[1])
    key, _, value = flag.removeprefix("config.").partition("=")
    experiment = create_experiment(tiny_config({"total_steps": 90, key: value}))
    chex.assert_trees_all_equal(experiment.pretrained.read(), shiftjax.load(run_copy)[1])
    assert experiment.description.metadata == shiftjax.metadata(run_copy)
