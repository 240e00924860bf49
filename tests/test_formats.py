"""Files that earlier releases wrote.

`recorded/format_1.tar.xz` comes from commit 6a17706. It has the checkpoint of step 2 of the run
below, the run's results, and an export of its end. That release wrote no `progress` item.
"""

import tarfile
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import shiftjax
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train
from tests.runs import read_results

RUN = {
    **{"model.name": "a_cvt_micro", "model.widths": (4, 4), "model.depths": (1, 1)},
    **{"model.num_heads": (1, 1), "data.train_split": "train[:32]", "data.eval_split": "test[:8]"},
    **{"batch_size": 8, "total_steps": 4},
}


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).parent / "recorded/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_run_and_export_load(released):
    (model, earlier), (same, later) = (shiftjax.load(released / x) for x in ("run", "export"))
    assert model == same
    assert set(earlier) == {"params", "batch_stats"}
    chex.assert_trees_all_equal_shapes(earlier, later)
    assert shiftjax.metadata(released / "run").class_names[-1] == "Ankle boot"


@pytest.mark.slow
def test_run_resumes_to_where_its_release_took_it(released, data_dir):
    expected = read_results(released / "run")
    assert (
        train(load_config(overrides={**RUN, "data.data_dir": data_dir}), released / "run")
        == expected
    )
    ours, theirs = (shiftjax.load(released / x)[1] for x in ("run", "export"))
    # Vectors whose whole gradient is rounding noise may go either way.
    for actual, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4 if actual.ndim > 1 else 5e-3)
