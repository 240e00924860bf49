"""Two real processes with two devices each, against one device."""

import json
import os
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import shiftjax
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train
from tests.support.folders import write_folder
from tests.support.runs import (
    ROOT,
    as_flags,
    contents,
    finish,
    free_address,
    logged,
    read_results,
    saved_steps,
    two_hosts,
    without_speed,
)

pytestmark = pytest.mark.slow

# Over more steps, rounding may tip a choice of offset and the runs drift apart.
SHORT = {"total_steps": 8, "checkpoint_every": 4, "log_every": 1, "eval_every": 4}
MIXED = {"augment.mixup": 0.8, "augment.cutmix": 1.0, "augment.erase": 0.5}
RECIPE = {**SHORT, **MIXED, "optimizer.ema_decay": 0.9, "data.eval_split": "train[200:253]"}
# The trainer, without its minute of waiting for NFS.
IMPATIENT = f"""
import runpy, sys
sys.path.insert(0, {str(ROOT)!r})
from shiftjax.distributed import hosts
hosts._LOOKUP_SECONDS = 2
runpy.run_path({str(ROOT / "train.py")!r}, run_name="__main__")
"""


@pytest.fixture(scope="module")
def alone(tiny_config, tmp_path_factory):
    train(tiny_config(RECIPE), workdir := tmp_path_factory.mktemp("alone"))
    return workdir


def assert_same_weights(first, second):
    # Adam blows up the rounding noise that is the whole gradient of a key's bias.
    kernels = (
        [x for x in jax.tree.leaves(shiftjax.load(run)[1]) if x.ndim > 1] for run in (first, second)
    )
    for one, other in zip(*kernels, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-4)


@pytest.mark.parametrize("fsdp", [1, 2, 4])
def test_two_hosts_train_and_evaluate_as_one_device_does_and_hand_over_to_it(
    alone, tiny_overrides, tiny_config, tmp_path, fsdp
):
    with two_hosts(tmp_path, as_flags({**tiny_overrides, **RECIPE, "fsdp": fsdp})) as hosts:
        first, second = finish(*hosts)
    expected = logged(alone, "train/loss")
    assert list(expected) == list(range(1, 9))
    assert logged(tmp_path, "train/loss") == pytest.approx(expected, rel=1e-4)
    assert without_speed(read_results(tmp_path)) == without_speed(read_results(alone))
    brief = {key: x for key, x in read_results(tmp_path).items() if not isinstance(x, dict)}
    assert brief.items() <= json.loads(first.stdout[first.stdout.index("{") :]).items()
    assert read_results(tmp_path)["examples"] == 53
    assert_same_weights(tmp_path / "best", alone / "best")
    assert "images/s" in first.stderr
    assert "a_swin_micro" not in second.stdout + second.stderr
    assert len(list((tmp_path / "logs").iterdir())) == 1
    assert_same_weights(tmp_path, alone)

    shutil.rmtree(tmp_path / "steps/8")
    shutil.rmtree(tmp_path / "logs")
    train(tiny_config(RECIPE), tmp_path)
    later = {step: loss for step, loss in expected.items() if step > 4}
    assert logged(tmp_path, "train/loss") == pytest.approx(later, rel=1e-4)
    assert_same_weights(tmp_path, alone)


def test_two_hosts_share_a_workdir_in_a_bucket(alone, tiny_overrides, bucket):
    flags = as_flags({**tiny_overrides, **RECIPE, "fsdp": 4, "keep_checkpoints": 1})
    with two_hosts(f"{bucket.url}/run", flags) as hosts:
        finish(*hosts)
    assert {x.split("/")[2] for x in bucket.objects if x.startswith("run/steps/")} - {""} == {"8"}
    assert_same_weights(f"{bucket.url}/run", alone)


def test_sigterm_to_one_host_stops_both_at_one_step_and_a_damaged_part_is_passed_over(
    tiny_overrides, tmp_path
):
    flags = as_flags({**tiny_overrides, "total_steps": 10**6, "eval_every": 0, "fsdp": 4})
    with two_hosts(tmp_path, flags) as (first, second):
        first.run_until(lambda: saved_steps(tmp_path))
        second.terminate()
        outcomes = finish(first, second, status=75)
    *_, before, last = saved_steps(tmp_path)
    assert all(f"Saved step {last} after SIGTERM" in outcome.stderr for outcome in outcomes)

    for part in tmp_path.glob(f"steps/{last}/optimizer/ocdbt.process_1/d/*"):
        part.write_bytes(b"")
    with two_hosts(tmp_path, flags) as (first, second):
        first.run_until(
            lambda: (tmp_path / "damaged").exists() and saved_steps(tmp_path)[-1] > last
        )
        first.terminate()
        assert f"Resuming from step {before}" in finish(first, second, status=75)[0].stderr

    logs, last = set(tmp_path.glob("logs/*")), saved_steps(tmp_path)[-1]
    with two_hosts(tmp_path, flags) as (first, second):
        first.run_until(lambda: set(tmp_path.glob("logs/*")) != logs)  # it is now compiling
        second.terminate()
        finish(first, second, status=75)
    assert saved_steps(tmp_path)[-1] == last + 1


SLOW_HOST = """
import sys, time
import numpy as np
from etils import epath
from orbax.checkpoint._src.checkpointers import async_checkpointer
from shiftjax.distributed import hosts
from shiftjax.distributed.mesh import Layout
from shiftjax.training.checkpoints.series import Series

folder, index = epath.Path(sys.argv[1]), int(sys.argv[3])
hosts.join(sys.argv[2], 2, index)
wait = async_checkpointer._background_wait_for_commit_futures

def held_up(directory, *arguments, **options):
    while index == 1 and "best" not in directory.parts and not (folder / "go").exists():
        time.sleep(0.01)
    return wait(directory, *arguments, **options)

async_checkpointer._background_wait_for_commit_futures = held_up
latest, best = Series(folder, 1, "latest"), Series(folder / "best", 1, "best")
for series in (latest, best):
    series.save(10, {"variables": {"x": Layout().place(np.ones((4, 8)))}}, {"progress": {}})
best.close()
assert (folder / "best/steps/10").exists() and not (folder / "steps/10").exists()
hosts.wait_for_all()
(folder / "go").write_text("")
latest.close()
assert (folder / "steps/10").exists()
"""


def test_checkpoint_waits_for_a_slow_host_while_the_best_weights_are_saved(tmp_path):
    command = [sys.executable, "-c", SLOW_HOST, tmp_path, free_address()]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    hosts = [subprocess.Popen([*command, index], env=environment) for index in "01"]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()


def test_host_that_fails_alone_says_why_and_takes_the_other_with_it(tiny_flags, tmp_path):
    with two_hosts(tmp_path, tiny_flags, ["--config.data.name=cifar10"]) as (first, second):
        (outcome,) = finish(second, status=2)
        assert first.outcome().status != 0
    assert "shiftjax prepare cifar10" in outcome.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.seed=1", "The processes differ in seed"),
        ("--workdir={}/other", "Process 1 does not see the workdir of process 0"),
    ],
)
def test_hosts_that_disagree_both_say_so(tiny_flags, tmp_path, tmp_path_factory, flag, message):
    (script := tmp_path_factory.mktemp("impatient") / "train.py").write_text(IMPATIENT)
    with two_hosts(tmp_path / "run", tiny_flags, [flag.format(tmp_path)], script=script) as hosts:
        assert all(message in outcome.stderr for outcome in finish(*hosts, status=2))
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("sizes", [[(32, 32)], [(32, 32), (40, 70), (21, 33)]])
def test_two_hosts_segment_as_one_device_does(tmp_path, sizes):
    write_folder(tmp_path / "data", sizes)
    settings = {"model.width": 8, "model.depths": (1, 1), "model.num_heads": (1, 1), **SHORT}
    settings |= {"data.name": tmp_path / "data", "augment.crop_size": 32, "batch_size": 4}
    settings |= {"model.name": "swin_micro_upernet", "total_steps": 3}
    with two_hosts(tmp_path / "two", ["--config=segmentation", *as_flags(settings)]) as hosts:
        finish(*hosts)
    expected = train(load_config("segmentation", settings), tmp_path / "one")
    one, two = (logged(tmp_path / run, "train/loss") for run in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)  # with BatchNorm over the global batch

    # On the same weights, the figures can differ only by what was counted.
    results = read_results(tmp_path / "two")
    again = train(load_config("segmentation", settings), tmp_path / "two")
    assert results["examples"] == expected["examples"] == len(sizes)
    for key in ("miou", "pixel_accuracy", "mascc", "massc"):
        assert results[key] == pytest.approx(again[key], abs=0.05)
