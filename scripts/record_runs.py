"""Records tiny runs with their data, for the tests that open what a release wrote.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python scripts/record_runs.py tests/recorded/NAME.tar.xz

It uses public names alone, so that any release can run it.
"""

import contextlib
import itertools
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train

_TINY = {"model.width": 4, "model.depths": (1, 1), "model.num_heads": (1, 1), "batch_size": 8}
_TINY |= {"total_steps": 64, "checkpoint_every": 60, "optimizer.learning_rate": 0.01}
_PHOTOS = {**_TINY, "data.name": "photos", "data.eval_split": "val"}
# The name of each run's config, and its overrides.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "segmenter": (
        "segmentation",
        {
            **_TINY,
            "data.name": "scenes",
            "augment.crop_size": 32,
            "model.bins": (1, 2),
            "model.decoder_width": 4,
        },
    ),
    "ema": (
        "fashion_mnist",
        {**_PHOTOS, "optimizer.ema_decay": 0.5, "eval_every": 20, "data.crop_fraction": 0.8},
    ),
    "muon": ("fashion_mnist", {**_PHOTOS, "optimizer.name": "muon", "model.name": "swin_micro"}),
}


def write_data() -> None:
    """Blocks of three colours. A photo's class is its commonest colour."""
    colours = np.array([[20, 20, 20], [230, 40, 40], [40, 60, 230]], np.uint8)
    rng = np.random.default_rng(0)
    for split, number in itertools.product(("train", "val"), range(48)):
        blocks = rng.integers(3, size=(5, 6))
        mask = blocks.repeat(8, axis=0).repeat(8, axis=1).astype(np.uint8)
        # Without the speckles, grids would tie, and rounding would choose among them.
        image = colours[mask] + 20 * rng.integers(2, size=(*mask.shape, 1), dtype=np.uint8)
        files = {f"photos/{split}/{np.bincount(blocks.flat).argmax()}": image}
        if number < 6:
            files |= {f"scenes/images/{split}": image, f"scenes/masks/{split}": mask}
        for folder, pixels in files.items():
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"{folder}/{number}.png")


def main() -> None:
    with (
        tarfile.open(sys.argv[1], "w:xz") as archive,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
    ):
        write_data()
        for name, (config, overrides) in RUNS.items():
            train(load_config(config, overrides), name)
        # The logs are named after the machine.
        archive.add(".", filter=lambda entry: None if entry.name.endswith("logs") else entry)


if __name__ == "__main__":
    main()
