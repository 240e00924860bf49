"""The package as users install it: in a new environment, far from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_command_trains_and_finds_every_config(origin, tmp_path, tiny_flags):
    if origin == "wheel":
        uv("build", "--out-dir", tmp_path, ROOT)  # by way of the source distribution
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    programs = tmp_path / "venv/bin"
    uv("venv", "--python", sys.executable, programs.parent)
    uv("pip", "install", "--python", programs / "python", "-c", ROOT / "requirements.lock", package)

    def run(program, *arguments):
        return subprocess.check_output([programs / program, *arguments], cwd=tmp_path, text=True)

    (installed,) = tmp_path.glob("venv/lib/*/site-packages/shiftjax")
    assert (installed / "py.typed").is_file()
    assert (installed / "data/fashion_mnist/LICENSE").is_file()
    assert not any(
        (installed.parent / name).exists() for name in ("tensorflow", "torch", "configs")
    )

    names = [path.stem for path in (ROOT / "configs").glob("*.py")]
    loads = (
        f"from shiftjax.training.config_files import *; print(len([*map(load_config, {names})]))"
    )
    assert int(run("python", "-c", loads)) == len(names) > 0

    run("shiftjax", "train", "--workdir=run", *tiny_flags, "--config.data.data_dir=data")
    assert json.loads((tmp_path / "run/results.json").read_text())["c_cons"] == 100
