"""Folders of JPEGs like CIFAR-10's and ImageNet's, so that a benchmark needs no download."""

from pathlib import Path

import numpy as np
from PIL import Image

# The sizes, the number of training images and the quality of each recipe's usual files.
_KINDS = {
    "cifar": ([(32, 32)], 5000, 75),
    "imagenet": ([(500, 375), (500, 333), (375, 500), (500, 400)], 256, 93),
}
CLASSES, HELD_OUT = 10, 20


def synthesise(recipe: str, folder: Path, count: int | None = None) -> Path:
    """Writes `folder/{train,test}/CLASS`, with detail at all scales. ImageNet's have 100 kB."""
    (sizes, usual, quality), rng = _KINDS[recipe], np.random.default_rng(0)
    for index in range((count or usual) + HELD_OUT):
        size = sizes[index % len(sizes)]
        layers = [
            Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size)
            for n in (4, 16, 64, 256)
            if n < max(size)
        ]
        pixels = np.average(np.array(layers), axis=0, weights=(4, 3, 2, 1)[: len(layers)])
        path = folder / ("test" if index < HELD_OUT else "train") / f"{index % CLASSES}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(path, quality=quality, subsampling=0)
    return folder
