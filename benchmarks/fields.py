"""Measures the memory and CPU time of `shiftjax train` on fields, and on ten times as many.

    python -m benchmarks.fields [--trajectories N] [--steps N] [SUFFIX ...]

The held-out part grows with the file, so evaluation is measured too.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import xarray

from benchmarks.embed import peak_bytes

_AXES = ("trajectory", "time", "y", "x", "channel")
_WRITERS = {
    "npy": np.save,
    "npz": lambda path, x: np.savez(path, u=x),
    "nc": lambda path, x: xarray.Dataset({"u": (_AXES, x)}).to_netcdf(path),
    "h5": lambda path, x: xarray.Dataset({"u": (_AXES, x)}).to_netcdf(path),
    "zarr": lambda path, x: xarray.Dataset({"u": (_AXES, x)}).to_zarr(
        path, consolidated=False, encoding={"u": {"chunks": (1, *x.shape[1:])}}
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suffixes", nargs="*", metavar="SUFFIX", help=", ".join(_WRITERS))
    parser.add_argument("--trajectories", type=int, default=200, help="in the smaller file")
    parser.add_argument("--steps", type=int, default=200)
    flags = parser.parse_args()
    for suffix in flags.suffixes or _WRITERS:
        peaks, seconds = [], []
        for count in (flags.trajectories, 10 * flags.trajectories):
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, f"fields.{suffix}")
                # Written by a child, since a process that it starts would inherit this one's peak.
                if (child := os.fork()) == 0:
                    shape = (count, 21, 32, 32, 1)
                    _WRITERS[suffix](path, np.random.default_rng(0).standard_normal(shape, "f"))
                    os._exit(0)
                os.waitpid(child, 0)
                settings = [f"--config.data.name={path}", f"--config.total_steps={flags.steps}"]
                # Compiling takes memory, and the second run must not be spared it.
                os.environ["XDG_CACHE_HOME"] = scratch
                before = sum(os.times()[2:4])
                peaks.append(
                    peak_bytes(["train", "--config=fields", f"--workdir={scratch}/run", *settings])
                )
                seconds.append(sum(os.times()[2:4]) - before)
        small, large = np.divide(peaks, 2**20)
        memory = f"{small:.0f} MiB, and {large:.0f} MiB (×{large / small:.3f})"
        print(f".{suffix}: {memory}; {seconds[0]:.0f} and {seconds[1]:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
