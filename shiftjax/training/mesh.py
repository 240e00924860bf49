"""The mesh of devices, and where arrays live on it."""

from typing import NamedTuple

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from shiftjax.errors import UsageError


class Shardings(NamedTuple):
    """Data parallelism: every device has the whole state and a part of each batch."""

    state: NamedSharding
    batch: NamedSharding


def data_parallel(batch_size: int) -> Shardings:
    """Returns the shardings over a mesh of all devices."""
    devices = jax.device_count()
    if batch_size % devices:
        raise UsageError(
            f"batch_size {batch_size} does not divide over {devices} devices. "
            f"Try {batch_size + -batch_size % devices}."
        )
    # Linen's Dropout fails on the default, explicit axes.
    mesh = jax.make_mesh((devices,), ("data",), axis_types=(AxisType.Auto,))
    return Shardings(
        NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))
    )
