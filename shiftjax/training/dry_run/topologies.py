"""TPU slices by name, as devices that can be compiled for without the hardware."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from jax.experimental import topologies

from shiftjax.errors import UsageError, unknown

# A name counts chips on a plane, and cores, two to a chip, on a torus of three dimensions.
_PLANES = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_TORI = {8: "2x2x1", 16: "2x2x2", 32: "2x2x4", 64: "2x4x4", 128: "4x4x4", 256: "4x4x8"}
# The GiB of a chip, and the grid of each size.
_GENERATIONS = {"v4": (32, _TORI), "v5e": (16, _PLANES), "v5p": (95, _TORI), "v6e": (32, _PLANES)}
NAMES = [f"{name}-{size}" for name, (_, grids) in _GENERATIONS.items() for size in grids]


def describe(name: str) -> tuple[Sequence[Any], int]:
    """Loads libtpu, and returns the chips of a slice such as `v5e-16`, and the bytes of each."""
    name = name.replace("v5litepod", "v5e")
    if name not in NAMES:
        raise unknown("TPU topology", name, NAMES)
    if importlib.util.find_spec("libtpu") is None:
        raise UsageError("A dry run needs the TPU compiler. Install shiftjax with the extra `tpu`.")
    version, size = name.split("-")
    gibibytes, grids = _GENERATIONS[version]
    # Without the first, libtpu would ask a cloud's metadata server what the others tell it.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ["TPU_ACCELERATOR_TYPE"] = name.replace("v5e", "v5litepod")
    os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"
    # A real v4 joins a chip's two cores into one device.
    options = {"chip_config_name": "megacore"} if version == "v4" else {}
    topology = topologies.get_topology_desc(f"{version}:{grids[int(size)]}", "tpu", **options)
    return topology.devices, gibibytes * 2**30
