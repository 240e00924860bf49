"""The package as users install it: without extras, in a new environment, far from the checkout."""

import ast
import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import shiftjax
from scripts.random_weights import random_photo

ROOT = Path(__file__).parents[2]

# One process does all that follows the training, since starting one takes longer than its work.
USE = """
import importlib, importlib.metadata, pkgutil, sys
import shiftjax
from shiftjax.cli import main
from shiftjax.training.config_files import load_config

assert shiftjax.__file__.startswith(sys.prefix)
for module in pkgutil.walk_packages(shiftjax.__path__, "shiftjax."):
    importlib.import_module(module.name)
import exponax, gcsfs  # the commands load these only for simulations and buckets
for name in sys.argv[1:]:
    load_config(name)
for command in [
    "evaluate run --examples=8 --worst_shift=0 --output=audit",
    "export run exported",
    "predict exported photo.jpg",
    "embed exported photo.jpg",
]:
    assert main(command.split()) == 0
print(importlib.metadata.version("shiftjax"))
"""


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The origins share it, so that the dependencies are installed and compiled once."""
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", "--python", sys.executable, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_trains_evaluates_and_predicts(origin, venv, tmp_path, tiny_flags):
    if origin == "wheel":
        uv("build", "--out-dir", tmp_path, ROOT)  # by way of the source distribution
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    options = "--python", venv / "bin/python", "--constraint", ROOT / "requirements.lock"
    uv("pip", "install", *options, "--reinstall-package", "shiftjax", package)

    def run(program, *arguments):
        # Python's own variables could lead to the checkout, or forbid keeping the bytecode.
        environment = {key: x for key, x in os.environ.items() if not key.startswith("PYTHON")}
        command = [venv / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    (installed,) = venv.glob("lib/*/site-packages/shiftjax")
    assert (installed / "py.typed").is_file()
    assert (installed / "data/fashion_mnist/LICENSE").is_file()
    assert not any(
        (installed.parent / name).exists() for name in ("tensorflow", "torch", "configs", "h5py")
    )

    run("shiftjax", "train", "--workdir=run", *tiny_flags, "--config.data.data_dir=data")
    assert json.loads((tmp_path / "run/results.json").read_text())["c_cons"] == 100

    random_photo().save(tmp_path / "photo.jpg")
    configs = [path.stem for path in (ROOT / "configs").glob("*.py")]
    assert "imagenet" in configs
    printed = run("python", "-c", USE, *configs)
    assert printed.splitlines()[-1] == shiftjax.__version__
    assert (tmp_path / "audit/report.html").is_file()
    assert "photo.jpg" in printed


def imported_libraries():
    """Yields the first part of every import in the wheel's files, those inside functions too."""
    for path in [*(ROOT / "shiftjax").rglob("*.py"), *(ROOT / "configs").glob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


def test_plain_install_has_what_the_package_imports_and_no_more():
    def names(requirements):
        return {re.match(r"[\w-]+", x)[0].lower().replace("_", "-") for x in requirements}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = names(project["dependencies"])
    providers = importlib.metadata.packages_distributions()
    libraries = set(imported_libraries()) - sys.stdlib_module_names - {"shiftjax"}
    sources = {x: names(providers.get(x, [x])) for x in libraries}

    for_extras = {"jax2onnx", "onnxruntime", "pillow_heif"}
    assert {x for x in libraries if not sources[x] & declared} == for_extras
    for_other_libraries = {
        "chex",
        "flatbuffers",
        "gcsfs",
        "importlib-resources",
    }  # pyproject.toml says why
    assert declared.difference(*sources.values()) == for_other_libraries
