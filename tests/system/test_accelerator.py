"""The benchmarks for accelerators, shortened, on CPU."""

import json
import subprocess
import sys

import pytest

from benchmarks import accelerator, input_pipeline
from tests.support.runs import ROOT

# What a machine with only the model code's dependencies lacks.
ABSENT = [
    "filelock",
    "grain",
    "imagecodecs",
    "matplotlib",
    "ml_collections",
    "orbax",
    "tensorflow_datasets",
    "tifffile",
]


@pytest.mark.slow
def test_it_measures_every_kind_without_the_trainers_libraries(tmp_path):
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({ABSENT})); "
        "runpy.run_module('benchmarks.accelerator', run_name='__main__')"
    )
    flags = ["--short", f"--output={tmp_path}/found.json"]
    subprocess.run([sys.executable, "-c", script, *flags], cwd=ROOT, check=True)
    found = json.loads((tmp_path / "found.json").read_text())
    results = found["results"]
    assert found["not_measured"] == []
    assert {name.partition("/")[0] for name in results} == {
        "promise",
        "inference",
        "training",
        "op",
    }
    for kind in ("swin", "crop", "seam", "anchor"):
        counts = results[f"promise/{kind}/bfloat16/default"]
        assert counts["control"] == 0 < counts["kept"] == counts["images"]
    assert results["training/swin_micro"].keys() >= {"baseline", "adaptive"}


@pytest.mark.slow
def test_it_times_the_trainer_where_that_is_installed():
    found = accelerator.plan(short=True)["trainer/swin_micro"]()()
    assert found["images_per_second"] > 0 <= found["input_wait"] <= 1


@pytest.mark.slow
def test_input_pipeline_prints_both_recipes(capsys):
    input_pipeline.main(["--json", "--rounds=1", "--steps=1", "--workers=0", "--memory-steps=0"])
    found = json.loads(capsys.readouterr().out)
    assert 3072 < found["cifar"]["bytes_per_image"] < 4000
    assert 224 * 224 * 3 < found["imagenet"]["bytes_per_image"] < 151_000
    assert all(x["images_per_cpu_second"] > 0 for x in found.values())
