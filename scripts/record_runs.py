"""Records tiny runs with their data, for the tests that open what a release wrote.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python scripts/record_runs.py ARCHIVE.tar.xz [RUN ...]

Beside each run it stores an export, and the model's inputs and outputs for one of its files. It
uses public names alone, so that any release can run it.
"""

import contextlib
import itertools
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tifffile
import xarray as xr
from PIL import Image

import shiftjax
from shiftjax import cli
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train

_TINY = {"model.width": 4, "model.depths": (1, 1), "model.num_heads": (1, 1), "batch_size": 8}
_TINY |= {"total_steps": 64, "checkpoint_every": 60, "optimizer.learning_rate": 0.01}
_PHOTOS = {**_TINY, "data.name": "photos", "data.eval_split": "val"}
_SCENES = {**_TINY, "data.name": "scenes", "augment.crop_size": 32}
_SCENES |= {"model.bins": (1, 2), "model.decoder_width": 4}
_FIELDS = {**_TINY, "optimizer.name": "adamw", "evaluation.rollout_steps": 2}
# The name of each run's config, and its overrides.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "segmenter": ("segmentation", _SCENES),
    "unscaled": ("segmentation", {**_SCENES, "augment.scale": (1, 1)}),
    "ema": (
        "fashion_mnist",
        {**_PHOTOS, "optimizer.ema_decay": 0.5, "eval_every": 20, "data.crop_fraction": 0.8},
    ),
    "muon": ("fashion_mnist", {**_PHOTOS, "optimizer.name": "muon", "model.name": "swin_micro"}),
    "raw": ("fashion_mnist", {**_PHOTOS, "data.name": "bands", "augment.flip": True}),
    "table": ("fashion_mnist", {**_TINY, "data.name": "labels.csv", "data.label_column": "tint"}),
    "framed": (
        "fashion_mnist",
        {
            **_PHOTOS,
            **{"model.name": "swin_micro", "model.frame": "seam"},
            **{"data.image_size": 64, "data.enlarge": True},
        },
    ),
    "winds": ("fields", {**_FIELDS, "data.name": "winds.nc"}),
    "waves": ("fields", {**_FIELDS, "data.name": "waves.npy", "model.history": 2}),
}


def write_data() -> None:
    """Blocks of three colours. A photo's class is its commonest colour."""
    colours = np.array([[20, 20, 20], [230, 40, 40], [40, 60, 230]], np.uint8)
    rng, rows = np.random.default_rng(0), ["file,tint"]
    for split, number in itertools.product(("train", "val"), range(48)):
        blocks = rng.integers(3, size=(5, 6))
        mask = blocks.repeat(8, axis=0).repeat(8, axis=1).astype(np.uint8)
        # Without the speckles, grids would tie, and rounding would choose among them.
        image = colours[mask] + 20 * rng.integers(2, size=(*mask.shape, 1), dtype=np.uint8)
        label = np.bincount(blocks.flat).argmax()
        files = {f"photos/{split}/{label}": image}
        if number < 6:
            files |= {f"scenes/images/{split}": image, f"scenes/masks/{split}": mask}
        for folder, pixels in files.items():
            Path(folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"{folder}/{number}.png")
        rows.append(f"photos/{split}/{label}/{number}.png,{label}")
        if number < 16:
            _write_bands(Path(f"bands/{split}/{label}/{number}.tif"), image[:28, :28])
    Path("labels.csv").write_text("\n".join(rows) + "\n")
    _write_fields(rng)


def _write_bands(path: Path, image: np.ndarray) -> None:
    """Four bands of 12 bits, with a corner that is missing."""
    bands = 16 * np.dstack([image, image[::-1, :, 0]]).astype(np.uint16)
    bands[:3, :3] = 65535
    path.parent.mkdir(parents=True, exist_ok=True)
    nodata = (42113, "s", 0, "65535", True)
    tifffile.imwrite(
        path, bands, photometric="minisblack", planarconfig="contig", extratags=[nodata]
    )


def _write_fields(rng: np.random.Generator) -> None:
    """Noise that drifts a column a step: as a plain array, and packed with coordinates."""
    starts = rng.standard_normal((10, 8, 16, 2), np.float32)
    waves = np.stack([np.roll(starts, step, 2) for step in range(40)], axis=1)
    np.save("waves.npy", waves[:, :6])
    coordinates = {
        "time": ("time", 6.0 * np.arange(40), {"units": "hours since 2000-01-01"}),
        "lat": np.linspace(70, -70, 8),
        "lon": np.arange(16) * 22.5,
    }
    axes, units = tuple(coordinates), {"units": "m/s"}
    winds = xr.Dataset(
        {x: (axes, waves[0, ..., i], units) for i, x in enumerate("uv")}, coordinates
    )
    packing = {"dtype": "int16", "scale_factor": 1e-3, "add_offset": 0.1, "_FillValue": -32767}
    winds.to_netcdf("winds.nc", encoding={"u": packing})


def inputs_of(name: str) -> np.ndarray:
    """What a run's model takes, for some of its data."""
    config, overrides = RUNS[name]
    if config == "fields":
        history = overrides.get("model.history", 1)
        return np.concatenate(list(np.load("waves.npy")[0, :history]), axis=-1)[None]
    files = sorted(Path("bands" if name == "raw" else "photos").glob("val/*/*"))[:2]
    return np.stack([shiftjax.metadata(name).preprocessing(file) for file in files])


def outputs_of(source: str, inputs: np.ndarray) -> np.ndarray:
    model, variables = shiftjax.load(source)
    return np.asarray(jax.jit(model.apply)(variables, inputs))


def main() -> None:
    with (
        tarfile.open(sys.argv[1], "w:xz") as archive,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
    ):
        write_data()
        for name in sys.argv[2:] or RUNS:
            train(load_config(*RUNS[name]), name)
            cli.main(["export", name, f"{name}_export"])
            inputs = inputs_of(name)
            np.savez(f"{name}.npz", inputs=inputs, outputs=outputs_of(name, inputs))
        # The logs are named after the machine.
        archive.add(".", filter=lambda entry: None if entry.name.endswith("logs") else entry)


if __name__ == "__main__":
    main()
