"""The long checks run exactly when their inputs have changed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.runs import ROOT


def inputs_of(check):
    lines = (ROOT / ".ci/inputs" / check).read_text().splitlines()
    return [ROOT / line for line in lines if not line.startswith("#")]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Works in a repository with one check, which has passed. Tells whether it runs again."""
    monkeypatch.chdir(tmp_path)
    files = {
        ".ci/check": "#!/bin/sh\necho ran\ntest ! -e broken\n",
        ".ci/inputs/check": "# A comment.\nsource\n",
        ".gitignore": "*.pyc\n",
        "source/a.py": "a",
        "source/b.py": "b",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path(".ci/check").chmod(0o755)
    shutil.copy(ROOT / ".ci/if-changed", ".ci")
    subprocess.run("git init --quiet && git add source", shell=True, check=True)

    def run(*flags, passes=True):
        done = subprocess.run([".ci/if-changed", *flags, "check"], capture_output=True, text=True)
        assert (done.returncode == 0) == passes, done.stderr
        return "ran" in done.stdout.splitlines()

    assert run()
    return run


@pytest.mark.parametrize(
    ("command", "matters"),
    [
        ("echo c > source/a.py", True),
        ("echo c > source/c.py", True),
        ("mv source/b.py source/c.py", True),
        ("rm source/b.py", True),
        ("echo true >> .ci/check", True),
        ("echo '# Another.' >> .ci/inputs/check", True),
        ("echo c > other.py", False),
        ("echo c > source/a.pyc", False),
        ("touch source/a.py && git add .", False),
    ],
)
def test_check_runs_once_after_a_change_to_its_inputs(command, matters, runs):
    subprocess.run(command, shell=True, check=True)
    assert runs() == matters
    assert not runs()


def test_forced_check_that_fails_runs_until_it_passes(runs):
    Path("broken").touch()
    assert not runs()
    assert runs("--all", passes=False)
    assert runs(passes=False)
    Path("broken").unlink()
    assert runs()


def test_input_that_has_moved_is_an_error(runs):
    Path("source").rename("elsewhere")
    assert not runs(passes=False)


@pytest.mark.parametrize("check", sorted(x.name for x in ROOT.glob(".ci/inputs/*")))
def test_every_input_exists(check):
    assert [path for path in inputs_of(check) if not path.exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("check", ["core", "full-size"])
def test_tests_import_only_their_inputs(check):
    inputs = inputs_of(check)
    tests = [x for x in ROOT.glob("tests/*/test_*.py") if any(map(x.is_relative_to, inputs))]
    program = """
import runpy, sys
for path in sys.argv[1:]:
    runpy.run_path(path)
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] in ("shiftjax", "tests", "scripts", "configs"):
        print(module.__file__)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, *tests], cwd=ROOT, text=True)
    files = [path for path in map(Path, printed.splitlines()) if path.stat().st_size]
    assert ROOT / "shiftjax/models/swin.py" in files
    assert [path for path in files if not any(map(path.is_relative_to, inputs))] == []
