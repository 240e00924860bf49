"""A prepared data set and a finished run, made once and shared."""

import shutil
import socket

import jax
import pytest
from jax.extend.backend import get_backend

from shiftjax.cli import main
from shiftjax.data.source import BUNDLED
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train
from tests.support.bucket import Bucket, server
from tests.support.sources import open_source

TINY_RUN = {
    "model.width": 8,
    "model.depths": (1, 1),
    "model.num_heads": (1, 2),
    "model.drop_path": 0.1,
    "data.train_split": "train[:200]",
    "data.eval_split": "test[:50]",
    "optimizer.learning_rate": 5e-3,
    "batch_size": 16,
    "total_steps": 60,
    "log_every": 10,
    "eval_every": 30,
    "checkpoint_every": 25,
}


@pytest.fixture(scope="module", autouse=True)
def compiled_programs():
    """They would add up to gigabytes. Freeing them after every file would repeat much tracing."""
    yield
    if len(get_backend().live_executables()) > 800:
        jax.clear_caches()


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """Holds the bundled set, prepared with every connection and look-up refused."""
    folder, attempts = str(tmp_path_factory.mktemp("data")), []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network in tests")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        open_source(BUNDLED, "train", folder)
    assert attempts == []
    return folder


@pytest.fixture(scope="session")
def tiny_overrides(data_dir):
    return {**TINY_RUN, "data.data_dir": data_dir}


@pytest.fixture(scope="session")
def tiny_config(tiny_overrides):
    return lambda changes=None: load_config(overrides={**tiny_overrides, **(changes or {})})


@pytest.fixture(scope="session")
def tiny_flags(tiny_overrides):
    return [f"--config.{key}={value}" for key, value in tiny_overrides.items()]


@pytest.fixture(scope="session")
def finished_run(tiny_config, tmp_path_factory):
    """The folder of a finished run. Copy it before you change it."""
    workdir = tmp_path_factory.mktemp("run")
    train(tiny_config(), workdir)
    return workdir


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def bucket(monkeypatch):
    """An empty bucket on the stand-in for Google Cloud Storage."""
    made = Bucket(server())
    for name, value in made.environment.items():
        monkeypatch.setenv(name, value)
    return made


@pytest.fixture
def shell(capsys):
    """Runs a command. It returns what was printed, which for a mistake must be one line."""

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        assert status == 0 or len(printed.err.splitlines()) == 1
        return printed.err if status else printed.out

    return run
