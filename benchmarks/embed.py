"""Measures the peak memory of `shiftjax embed` on few images and on many.

    python -m benchmarks.embed [--images N] [--source SOURCE] [FLAG_OF_EMBED ...]

The images are JPEGs of many sizes. The default model is a small one with random weights, beside
which any growth shows most.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.exports import write_export

_PARTS, _SIZES = 10, 499


def write_images(root: Path, count: int) -> None:
    """Most files are hard links, so they take almost no space."""
    rng = np.random.default_rng(0)
    first: dict[int, Path] = {}
    for i in range(count):
        path = root / str(i % _PARTS) / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if first.setdefault(i % _SIZES, path) == path:
            pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize(rng.integers(256, 500, 2).tolist()).save(path)
        else:
            os.link(first[i % _SIZES], path)


def write_model(folder: Path) -> None:
    preprocess = Preprocessing(image_size=224, enlarge=True, mean=(0.5,) * 3, std=(0.25,) * 3)
    options = {"num_classes": None, "depths": (1,), "num_heads": (1,), "width": 64}
    description = Description.of("vit_b16", options, Metadata((), preprocess))
    write_export(folder, Saved(description, lambda: description.initialise(jax.random.key(0))))


def peak_bytes(arguments: list[str]) -> int:
    """Runs a command of shiftjax in a process of its own."""
    program = "import sys; from shiftjax.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, *arguments]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
    if status:
        raise SystemExit("The command failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--source", help="anything that shiftjax.load opens")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, peaks = Path(scratch), []
        write_images(root / "images", options.images)
        if options.source is None:
            write_model(root / "model")
        source, output = options.source or str(root / "model"), root / "embeddings.npz"
        for folder in ("images/0", "images"):
            start = time.perf_counter()
            own = [source, str(root / folder), f"--output={output}", "--overwrite"]
            peaks.append(peak_bytes(["embed", *own, *flags]))
            print(
                f"  {peaks[-1] / 2**20:.0f} MiB at the peak (×{peaks[-1] / peaks[0]:.3f}), for a "
                f"file of {output.stat().st_size / 2**20:.0f} MiB in "
                f"{time.perf_counter() - start:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
