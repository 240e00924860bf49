"""Models, layers, ops and frames under the axes that `jax.make_mesh` gives, on four devices."""

import os
import subprocess
import sys

import pytest

from tests.support.runs import ROOT

CHECKS = [
    "ops_and_frames",
    "own_module",
    "shard_map_and_split_weights",
    "model a_swinv2_micro_unet",
    "model a_cvt_micro",
    "model a_mvitv2_micro_upernet",
    "model swin_micro seam",
    "model swin_micro crop",
]


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_four_devices_give_the_results_of_one(check):
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.explicit_axes", *check.split()],
        cwd=ROOT,
        env={**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
