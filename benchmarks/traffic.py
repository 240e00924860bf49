"""Counts the kernels of a program compiled for an H100, and the bytes that they read and write.

It needs JAX's CUDA plugin but no GPU. The count stands in for a timing: it charges each kernel once
for the whole of every operand and result, and knows nothing of caches or arithmetic.
"""

import collections
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

# The SXM model with 80 GB, as the fields of XLA's GpuDeviceInfoProto.
_H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
# Autotuning would run kernels, and Triton's products need it.
_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

_INSTRUCTION = re.compile(
    r"\s*(?:ROOT )?%(?P<name>\S+) = (?P<type>.+?) (?P<opcode>[a-z][a-z-]*)\((?P<operands>.*?)\)"
)
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+\w*)\[([\d,]*)\]")
_NO_KERNEL = {"bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_OPAQUE = {"call", "conditional", "while"}


class CannotCountError(RuntimeError):
    """The compiler is missing, or the program has work that the count would miss."""


class Kernel(NamedTuple):
    """One kernel or library call.

    Attributes:
        name: Its instruction in the optimised program.
        source: JAX's name for the operation that it came from, which starts with the modules.
        bytes: Those of its operands and results.
    """

    name: str
    source: str
    bytes: int


class Traffic(NamedTuple):
    """The kernels of one program."""

    kernels: tuple[Kernel, ...]

    @property
    def bytes(self) -> int:
        return sum(kernel.bytes for kernel in self.kernels)

    def by(self, group: Callable[[str], str]) -> dict[str, "Traffic"]:
        """Divides the kernels by a function of their source."""
        groups = collections.defaultdict(list)
        for kernel in self.kernels:
            groups[group(kernel.source)].append(kernel)
        return {name: Traffic(tuple(kernels)) for name, kernels in groups.items()}


def count(
    function: Callable[..., Any], *arguments: Any, donate_argnums: int | Sequence[int] = ()
) -> Traffic:
    """Compiles `function` for an H100. Its arguments are trees of arrays or `ShapeDtypeStruct`s."""
    return parse(optimised(function, *arguments, donate_argnums=donate_argnums))


def optimised(
    function: Callable[..., Any], *arguments: Any, donate_argnums: int | Sequence[int] = ()
) -> str:
    """The text of the program that `count` reads."""
    place = jax.sharding.SingleDeviceSharding(h100())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments
    )
    lowered = jax.jit(function, donate_argnums=donate_argnums).lower(*shapes)
    return lowered.compile(_OPTIONS).as_text() or ""


@functools.cache
def h100() -> Any:
    """A device that can be compiled for, and that runs nothing."""
    figures = " ".join(f"{field}: {value}" for field, value in _H100.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 4 }} gpu_device_info {{ {figures} }}"
    )
    try:
        topology = topologies.get_topology_desc(
            platform="cuda", topology="1x1x1", target_config=target
        )
    except (RuntimeError, NotImplementedError) as error:
        raise CannotCountError(
            "Compiling for a GPU needs JAX's CUDA plugin, though no GPU or driver. "
            "With Python 3.12 or later: pip install 'jax[cuda13]==0.11.2'"
        ) from error
    return topology.devices[0]


def parse(program: str) -> Traffic:
    """Counts an optimised HLO module, in which each step of the entry computation is a kernel."""
    if not (entry := re.search(r"^ENTRY .*\n((?:.*\n)*?)}", program, re.MULTILINE)):
        raise CannotCountError("The program has no entry computation.")
    sizes, kernels = {}, []
    for line in entry[1].splitlines():
        if not (step := _INSTRUCTION.match(line)):
            raise CannotCountError(f"Cannot read the instruction {line.strip()[:200]!r}.")
        name, source = step["name"], "".join(re.findall(r'op_name="([^"]*)"', line)[:1])
        if step["opcode"] in _OPAQUE:
            raise CannotCountError(
                f"The count cannot see into the {step['opcode']} from {source or name}."
            )
        sizes[name] = _bytes(step["type"], has_scratch=step["opcode"] == "custom-call")
        if step["opcode"] not in _NO_KERNEL:
            read = sum(sizes[x] for x in re.findall(r"%([\w.-]+)", step["operands"]))
            kernels.append(Kernel(name, source, read + sizes[name]))
    return Traffic(tuple(kernels))


def _bytes(result: str, *, has_scratch: bool) -> int:
    arrays = _ARRAY.findall(result)
    if has_scratch and len(arrays) > 1 and arrays[-1][0] in ("s8", "u8"):
        arrays.pop()
    return sum(
        math.prod(map(int, re.findall(r"\d+", lengths))) * _bits(dtype) // 8
        for dtype, lengths in arrays
    )


def _bits(dtype: str) -> int:
    return 8 if dtype == "pred" else int(re.findall(r"\d+", dtype)[0])
