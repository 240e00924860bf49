"""Draws docs/grids.png: a fixed grid and an adaptive one over an image that moves.

python -m scripts.draw_grids
"""

from pathlib import Path

import jax
import numpy as np

import shiftjax
from shiftjax.data.fashion_mnist import read_split
from shiftjax.evaluation.plots import plot_grids

PICTURE = Path(__file__).parents[1] / "docs/grids.png"
MODELS = {"Swin: fixed grids": "swin_micro", "A-Swin: adaptive grids": "a_swin_micro"}
SHIFTS = ((0, 0), (1, 2), (3, 5))


def draw(path: Path = PICTURE) -> None:
    """The weights are random and the anchor is off, so the layers alone move the grids."""
    images, labels = read_split("test")
    boot = images[labels == 9][0].reshape(28, 28, 1)
    image = np.pad(boot, ((2, 2), (2, 2), (0, 0))).astype(np.float32) / 255
    models = {}
    for title, name in MODELS.items():
        model = shiftjax.create_model(name, depths=(1,), num_heads=(1,), anchor=False)
        models[title] = model, jax.jit(model.init)(jax.random.key(0), image[None])
    plot_grids(models, image, shifts=SHIFTS).savefig(path, dpi=90)


if __name__ == "__main__":
    draw()
