"""The mesh of devices, and where arrays live on it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from shiftjax.errors import UsageError

AXES = ("data", "fsdp")


class Layout:
    """A batch is split over both axes. The state is split over `fsdp` and copied along `data`.

    Attributes:
        replicated: For an array that every device has whole.
        batch: For a batch of all the processes.
    """

    def __init__(self, fsdp: int = 1, devices: Sequence[Any] | None = None) -> None:
        devices = devices or jax.devices()
        if len(devices) % fsdp:
            divisors = [n for n in range(1, len(devices) + 1) if len(devices) % n == 0]
            raise UsageError(
                f"fsdp {fsdp} does not divide {len(devices)} device(s). Choose from {divisors}."
            )
        self.mesh = _mesh(devices, fsdp)
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.batch = NamedSharding(self.mesh, PartitionSpec(AXES))

    def check_batch(self, batch_size: int, microbatches: int) -> None:
        if batch_size % (parts := self.mesh.size * microbatches):
            each = f" in {microbatches} microbatches" if microbatches > 1 else ""
            raise UsageError(
                f"batch_size {batch_size} does not divide over {self.mesh.size} devices{each}. "
                f"Try {math.ceil(batch_size / parts) * parts}."
            )

    def of_state(self, state: Any) -> Any:
        """Splits each matrix along its longest axis that `fsdp` divides. Vectors stay whole."""
        parts = self.mesh.shape["fsdp"]

        def sharding(x: Any) -> NamedSharding:
            axes = [axis for axis, length in enumerate(x.shape) if length % parts == 0]
            if parts == 1 or x.ndim < 2 or not axes:
                return self.replicated
            longest = max(axes, key=lambda axis: x.shape[axis])
            return NamedSharding(self.mesh, PartitionSpec(*[None] * longest, "fsdp"))

        return jax.tree.map(sharding, state)

    def place(self, batch: Any) -> Any:
        """Makes a global batch from this process's rows of it."""
        return jax.make_array_from_process_local_data(self.batch, batch)

    @functools.cached_property
    def local(self) -> "Layout":
        """This process's devices alone, on which it evaluates without waiting for the others."""
        return self if jax.process_count() == 1 else Layout(1, jax.local_devices())

    def to_local(self, tree: Any) -> Any:
        """Gives each local device a whole copy. All processes must call it."""
        if self.mesh.shape["fsdp"] > 1:
            tree = jax.jit(_identity, out_shardings=self.replicated)(tree)
        copies = jax.tree.map(lambda x: x.addressable_data(0), tree)
        return jax.device_put(copies, self.local.replicated)


def _mesh(devices: Sequence[Any], fsdp: int) -> Mesh:
    shape = (len(devices) // fsdp, fsdp)
    is_whole_slice = len(devices) >= jax.device_count() and (
        len({getattr(device, "slice_index", 0) for device in devices}) == 1
    )
    if is_whole_slice:  # neighbours on the mesh are then neighbours on a TPU's torus
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        grid = np.reshape(np.array(devices), shape)
    # Linen's Dropout fails on explicit axes.
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * 2)


def _identity(x: Any) -> Any:
    return x
