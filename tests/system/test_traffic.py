"""The count of a GPU's kernels and bytes, on programs that need no compiler."""

import pytest

from benchmarks import traffic

PROGRAM = """HloModule jit_f, is_scheduled=true

%fused (p: bf16[4,8]) -> f32[4] {
  %p = bf16[4,8]{1,0} parameter(0)
  ROOT %inner = f32[4]{0} reduce(%p), dimensions={1}
}

ENTRY %main.1 (x: bf16[4,8], w: bf16[8,2]) -> (f32[4], pred[]) {
  %x = bf16[4,8]{1,0} parameter(0), metadata={op_name="x"}
  %w.1 = bf16[8,2]{1,0} parameter(1)
  %pixels = u8[10]{0} constant({...})
  %lt-matmul.2 = (bf16[4,2]{1,0}, s8[4096]{0}) custom-call(%x, %w.1), metadata={op_name="f/mlp/dot"}
  %y = bf16[4,2]{1,0} get-tuple-element(%lt-matmul.2), index=0
  %flat = bf16[8]{0} bitcast(%y)
  %both = (u8[10]{0}, f32[4]{0}) fusion(%flat, /*index=1*/%pixels), metadata={op_name="f/norm/sum"}
  %last = (pred[], u8[3]{0}) fusion(%x), calls=%fused, metadata={op_name="f/mlp/any"}
  ROOT %all = ((u8[10]{0}, f32[4]{0}), (pred[], u8[3]{0})) tuple(%both, %last)
}
"""


def test_each_kernel_is_charged_for_its_operands_and_results_but_not_its_scratch():
    counted = traffic.parse(PROGRAM)
    assert [(x.name, x.bytes) for x in counted.kernels] == [
        ("lt-matmul.2", 64 + 32 + 16),
        ("both", 16 + 10 + 10 + 16),
        ("last", 64 + 1 + 3),
    ]
    parts = counted.by(lambda source: source.split("/")[1])
    assert {name: x.bytes for name, x in parts.items()} == {"mlp": 180, "norm": 52}
    assert counted.bytes == 232


@pytest.mark.parametrize("opcode", ["while", "conditional", "call"])
def test_work_that_the_count_cannot_see_is_an_error(opcode):
    with pytest.raises(traffic.CannotCountError, match=f"into the {opcode} from f/mlp/any"):
        traffic.parse(PROGRAM.replace("fusion(%x)", f"{opcode}(%x)"))


@pytest.mark.parametrize("program", ["", PROGRAM.replace("%flat =", "flat =")])
def test_a_program_that_cannot_be_read_is_an_error(program):
    with pytest.raises(traffic.CannotCountError):
        traffic.parse(program)
