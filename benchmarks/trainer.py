"""The real trainer's speed on the device that is present, fed from a folder of small photos."""

import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import photos
from benchmarks.programs import Work

_LIBRARIES = ("grain", "joblib", "ml_collections", "orbax", "pic_scale", "tensorboardX")


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, _LIBRARIES))


def speed(work: Work, steps: int) -> dict[str, Any]:
    """What `results.json` says of `--config=cifar`, whose first epoch is a tenth of the steps."""
    from shiftjax.training.config_files import load_config
    from shiftjax.training.loop import train

    with tempfile.TemporaryDirectory() as scratch:
        count = max(steps * work.batch // 10, photos.CLASSES)
        folder = photos.synthesise("cifar", Path(scratch, "photos"), count)
        changes = {"data.name": folder, "data.image_size": work.size[0], "total_steps": steps}
        changes |= {"model.name": work.name, "model.dtype": work.dtype, "batch_size": work.batch}
        results = train(load_config("cifar", changes), Path(scratch, "run"))
    figures = {key: results[key] for key in ("images_per_second", "input_wait")}
    return {"batch": work.batch, "dtype": work.dtype, **figures}
