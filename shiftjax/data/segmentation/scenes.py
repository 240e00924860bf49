"""Scenes composed from the bundled Fashion-MNIST, so that segmentation works offline."""

import numpy as np
from PIL import Image

from shiftjax.data import fashion_mnist

CLASS_NAMES = ("background", *fashion_mnist.CLASS_NAMES)
COUNTS = {"train": 10_000, "test": 500}
SIDE = 64

_GARMENTS = 3
_DARKEST = 16  # fainter pixels are the halo that compression left round a garment


def compose(garments: np.ndarray, labels: np.ndarray, index: int) -> tuple[Image.Image, np.ndarray]:
    """Makes a scene of three garments on a black ground. Each hides what is under it.

    Args:
        garments: Square uint8 images `(count, side, side)`, as `fashion_mnist.read_split` gives.
        labels: Their labels, `(count,)`.
        index: The scene's number, which decides the garments and their places.

    Returns:
        A grey 64×64 image, and its mask of 0 for the ground and of label + 1 for each garment.

    Example:
        >>> scene, mask = compose(np.full((1, 28, 28), 255, np.uint8), np.array([4]), index=0)
        >>> scene.size, np.unique(mask).tolist()
        ((64, 64), [0, 5])
    """
    rng = np.random.default_rng(index)
    scene, mask = np.zeros((SIDE, SIDE), np.uint8), np.zeros((SIDE, SIDE), np.int32)
    for chosen in rng.integers(len(garments), size=_GARMENTS):
        garment = garments[chosen]
        top, left = rng.integers(SIDE - len(garment) + 1, size=2)
        place = np.s_[top : top + len(garment), left : left + len(garment)]
        covered = garment >= _DARKEST
        scene[place][covered], mask[place][covered] = garment[covered], labels[chosen] + 1
    return Image.fromarray(scene), mask
