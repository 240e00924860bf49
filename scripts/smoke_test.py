"""Trains, resumes, exports and predicts briefly, with deprecations in our own code as errors.

python scripts/smoke_test.py

It needs nothing but the package, so `.ci/versions` can run it with other dependencies.
"""

import os
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

_TINY = {
    "model.width": 8,
    "model.depths": "1,1",
    "model.num_heads": "1,2",
    "total_steps": 4,
    "checkpoint_every": 2,
    "batch_size": 8,
}


def main() -> None:
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module=r"shiftjax(\.|$)")
    import jax
    import numpy as np
    import tifffile

    from shiftjax import cli

    def run(*arguments: str) -> None:
        if status := cli.main(arguments):
            sys.exit(f"shiftjax {' '.join(arguments)} exited with status {status}.")

    def train(workdir: str, settings: dict[str, object]) -> None:
        flags = (f"--config.{key}={value}" for key, value in (_TINY | settings).items())
        run("train", f"--workdir={workdir}", *flags)

    bundled = {"data.data_dir": "sets", "data.eval_split": "test[:8]", "data.workers": 1}
    train("photos", bundled)
    shutil.rmtree("photos/steps/4")
    train("photos", bundled | {"data.workers": 0})

    for i in range(8):
        (folder := Path("bands", "ab"[i % 2])).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(i).normal(size=(32, 32, 6)).astype(np.float32)
        tifffile.imwrite(folder / f"{i}.tif", pixels, compression="lzw")
    train("measured", {"data.name": "./bands", "optimizer.name": "muon"})
    run("export", "measured", "export")
    run("predict", "export", "bands/a/0.tif")
    print(f"Passed on Python {sys.version.split()[0]} with JAX {jax.__version__}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
