"""What the dry run reports, read from steps compiled for CPU devices. TPUs take too long."""

import json
import os
import subprocess
import sys

import pytest

from shiftjax.cli import main
from shiftjax.training import dry_run
from shiftjax.training.dry_run import Collective, find_collectives

SCRIPT = """
import json, sys
from shiftjax.training.dry_run import find_collectives
from shiftjax.training.config_files import load_config
from shiftjax.training.dry_run import report, trace_step

for overrides in json.loads(sys.argv[1]):
    compiled = trace_step(load_config(overrides=overrides)).lower().compile()
    moved = sum(x.bytes for x in find_collectives(compiled.as_text()))
    print(json.dumps([moved, compiled.memory_analysis().argument_size_in_bytes]))
print(*report(compiled, 2**34, 1), sep="\\n")
"""


def compiled_for_four_devices(name, *variants):
    """For each variant, the bytes of a device's exchanges and of its inputs. Then a report."""
    model = {"model.name": name, "model.depths": (2, 1), "model.num_heads": (1, 1)}
    model |= {"model.widths": (8, 16)} if "cvt" in name else {"model.width": 8}
    model |= {"model.num_classes": 10, "model.drop_path": 0.1, "augment.erase": 0.25}
    command = [sys.executable, "-c", SCRIPT, json.dumps([model | x for x in variants])]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    return [*map(json.loads, lines[: len(variants)]), "\n".join(lines[len(variants) :])]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["swin", "swinv2", "cvt", "mvitv2"])
def test_data_parallelism_exchanges_nothing_that_grows_with_the_batch(family):
    small, large, _ = compiled_for_four_devices(
        f"a_{family}_micro", {"batch_size": 8}, {"batch_size": 24}
    )
    assert small[0] == large[0] > 0


@pytest.mark.slow
def test_neither_fsdp_nor_mixing_moves_activations():
    sharded = {"fsdp": 4, "batch_size": 8}
    small, large, mixed, copied, report = compiled_for_four_devices(
        "a_swin_micro",
        sharded,
        sharded | {"batch_size": 24},
        sharded | {"augment.mixup": 0.8},
        sharded | {"fsdp": 1},
    )
    assert small[0] == large[0] == mixed[0]
    images = 2 * 32 * 32 * 3
    assert small[1] - images < (copied[1] - images) / 2
    assert all(word in report for word in ("of 16 GiB", "GFLOP", "all-reduce"))


def test_asynchronous_collectives_of_a_tpu_are_counted_once():
    program = """
    %a = (f32[4,8]{1,0:T(8,128)}, f32[4,8]{1,0:T(8,128)}, u32[]) collective-permute-start(%x)
    %b = f32[4,8]{1,0:T(8,128)S(1)} collective-permute-done(%a)
    %c = bf16[16,8]{1,0:T(8,128)(2,1)} all-gather(%y), channel_id=3, dimensions={0}
    %e = bf16[16,8]{1,0:T(8,128)(2,1)} all-gather(%z), channel_id=3, dimensions={0}
    %f = bf16[16,8]{1,0:T(8,128)(2,1)} all-gather(%w), channel_id=4, dimensions={0}
    %d = bf16[16,8]{1,0} copy(%all-gather.1), metadata={op_name="all-reduce"}
    """
    assert find_collectives(program) == [
        Collective("collective-permute", 128, "f32[4,8]"),
        *[Collective("all-gather", 256, "bf16[16,8]")] * 2,
    ]


@pytest.mark.parametrize(
    ("name", "message"), [("v5e16", "Did you mean 'v5e-16'"), ("v5e-16", "the extra `tpu`")]
)
def test_mistake_gets_one_line(name, message, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    monkeypatch.setattr(dry_run, "topologies", None)  # so that nothing can load the compiler
    assert main(["train", f"--dry_run={name}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
