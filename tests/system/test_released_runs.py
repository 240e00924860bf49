"""Files that earlier releases wrote.

`recorded/format_1.tar.xz` comes from commit 6a17706. It has the checkpoint of step 2 of the run
below, the run's results, and an export of its end. That release wrote no `progress` item.

`recorded/format_1_runs.tar.xz` is what `scripts/record_runs.py` wrote with commit a09227c, and
`recorded/format_1_kinds.tar.xz` what it wrote for `WITH_OUTPUTS` with commit 0b1a5f7.
"""

import re
import shutil
import tarfile

import chex
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import shiftjax
from scripts.record_runs import RUNS, inputs_of, outputs_of
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train
from tests.support.arrays import first_quick
from tests.support.runs import ROOT, read_results, without_speed

WITH_OUTPUTS = ["raw", "unscaled", "table", "framed", "winds", "waves"]
BY_CLASS = {"class_accuracy", "confusion"}  # the release did not report these
RUN = {
    **{"model.name": "a_cvt_micro", "model.widths": (4, 4), "model.depths": (1, 1)},
    **{"model.num_heads": (1, 1), "data.train_split": "train[:32]", "data.eval_split": "test[:8]"},
    **{"batch_size": 8, "total_steps": 4},
}


@pytest.fixture
def released(tmp_path, monkeypatch):
    for path in ROOT.glob("tests/recorded/*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_same_weights(ours, theirs, atol=1e-4):
    # Vectors whose whole gradient is rounding noise may go either way.
    for actual, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=atol if actual.ndim > 1 else 5e-3)


def test_run_and_export_load(released):
    (model, earlier), (same, later) = (shiftjax.load(released / x) for x in ("run", "export"))
    assert model == same
    assert set(earlier) == {"params", "batch_stats"}
    chex.assert_trees_all_equal_shapes(earlier, later)
    assert shiftjax.metadata(released / "run").class_names[-1] == "Ankle boot"


@pytest.mark.slow
def test_run_resumes_to_where_its_release_took_it(released, data_dir):
    expected = read_results(released / "run")
    results = train(load_config(overrides={**RUN, "data.data_dir": data_dir}), released / "run")
    assert {key: x for key, x in without_speed(results).items() if key not in BY_CLASS} == expected
    assert_same_weights(*(shiftjax.load(released / x)[1] for x in ("run", "export")))


@pytest.mark.parametrize("name", ["segmenter", "ema", "muon", "ema/best"])
def test_recorded_run_loads_whole(name, released):
    (model, variables), metadata = shiftjax.load(name), shiftjax.metadata(name)
    images = np.zeros((1, *metadata.preprocessing.shape), np.float32)
    chex.assert_trees_all_equal_shapes(
        variables, jax.eval_shape(model.init, jax.random.key(0), images)
    )
    assert metadata.class_names == ("0", "1", "2")


@pytest.mark.parametrize("name", first_quick(WITH_OUTPUTS))
def test_recorded_run_and_export_give_their_releases_outputs(name, released):
    recorded = np.load(f"{name}.npz")
    np.testing.assert_array_equal(inputs_of(name), recorded["inputs"])
    assert shiftjax.metadata(name) == shiftjax.metadata(f"{name}_export")
    chex.assert_trees_all_equal(*(shiftjax.load(x)[1] for x in (name, f"{name}_export")))
    np.testing.assert_allclose(outputs_of(name, recorded["inputs"]), recorded["outputs"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_recorded_run_resumes_to_its_releases_result(name, released):
    expected, weights = read_results(released / name), shiftjax.load(name)[1]
    shutil.rmtree(released / name / "steps/64")
    results = train(load_config(*RUNS[name]), name)
    if name == "winds":  # the series repeats itself exactly
        expected["split"] += ", seen in training"

    assert without_speed(results).keys() == expected.keys() | (
        set() if name in WITH_OUTPUTS else BY_CLASS
    )
    # Another processor may round a few of a segmenter's pixels to another class.
    slack, found = (
        {"segmentation": 0.05, "fields": 1e-4}.get(RUNS[name][0], 0),
        flatten_dict(results),
    )
    # The release enlarged with Pillow, which rounds one value in 200 the other way. "unscaled" is
    # the same run without enlarging. Without the last steps, the weights would be off by 2e-3.
    times = 5 if name == "segmenter" else 1
    for key, value in flatten_dict(expected).items():
        # The anchor turns a last bit of a model's first step into another second step.
        is_rollout = re.fullmatch("rollout_.?rmse", key[-1]) and not {"persistence", "mean"} & {
            *key
        }
        if not (is_rollout or (slack and key[0] == "confusion")):
            assert found[key] == pytest.approx(value, abs=times * slack), key
    assert_same_weights(shiftjax.load(name)[1], weights, atol=times * 1e-4)
