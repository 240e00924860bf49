"""Compiling a config's train step for TPUs that are not there."""

import itertools
import re
import time
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from shiftjax.errors import UsageError, one_line
from shiftjax.training.dry_run import topologies
from shiftjax.training.dry_run.collectives import find_collectives
from shiftjax.training.experiment import create_experiment
from shiftjax.training.program import Program

_GIB, _MIB = 2**30, 2**20


def trace_step(config: ConfigDict, devices: Sequence[Any] | None = None) -> jax.stages.Traced:
    """Traces the step that training would run. With `model.num_classes`, it opens no data."""
    without_data = config.model.get("num_classes") is not None
    experiment = create_experiment(config, devices=devices, without_data=without_data)
    program, batch = Program(experiment), experiment.batch_shapes()
    key = jax.eval_shape(program.step_key)
    return program.step_function().trace(program.state_shapes, batch, key, 1)


def dry_run(config: ConfigDict, topology: str) -> str:
    """Compiles the step for a slice such as `v5e-16`, and returns a report of what a chip does."""
    chips, capacity = topologies.describe(topology)
    lowered, start = trace_step(config, chips).lower(), time.perf_counter()
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        used = re.search(r"Used \S+ of \S+ hbm", str(error))
        raise UsageError(
            f"The step does not fit on {topology}. Set model.remat=True, or raise microbatches or "
            f"fsdp. Cause: {used[0] if used else one_line(error)}"
        ) from None
    count = len(chips)
    heading = (
        f"{config.model.name} on {topology}: {count // config.fsdp} data × {config.fsdp} fsdp, "
        f"{config.batch_size // count} images a chip, "
        f"compiled in {time.perf_counter() - start:.0f} s"
    )
    return "\n".join([heading, *report(compiled, capacity, config.microbatches)])


def report(compiled: jax.stages.Compiled, capacity: int, microbatches: int) -> list[str]:
    """The compiler's figures for one device."""
    memory: Any = compiled.memory_analysis()
    cost: Any = compiled.cost_analysis()
    parts = {
        # The new state is written over the old.
        "state and batch": memory.argument_size_in_bytes
        + (memory.output_size_in_bytes - memory.alias_size_in_bytes),
        "temporaries": memory.temp_size_in_bytes,
        "code": memory.generated_code_size_in_bytes,
    }
    shares = ", ".join(f"{name} {size / _GIB:.2f}" for name, size in parts.items())
    total = sum(parts.values())
    once = " (the loop over microbatches is counted once)" if microbatches > 1 else ""
    lines = [
        f"Memory per chip: {total / _GIB:.2f} of {capacity / _GIB:.0f} GiB ({shares})",
        f"Work per chip and step{once}: {cost['flops'] / 1e9:,.1f} GFLOP, "
        f"{cost['bytes accessed'] / _GIB:,.1f} GiB accessed",
        f"{'Collective':20}{'Count':>6}{'MiB':>10}  Largest array",
    ]
    collectives = sorted(find_collectives(compiled.as_text() or ""))
    for kind, group in itertools.groupby(collectives, lambda x: x.kind):
        _, sizes, arrays = zip(*group, strict=True)
        lines.append(f"{kind:20}{len(sizes):6}{sum(sizes) / _MIB:10.2f}  {arrays[-1]}")
    return lines
