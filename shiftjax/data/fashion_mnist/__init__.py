"""The part of Fashion-MNIST that ships with the package."""

from importlib import resources

import numpy as np

CLASS_NAMES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


def read_split(split: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the part of Fashion-MNIST that ships with the package. Nothing is downloaded.

    Args:
        split: `"train"`, which has 10,000 images, or `"test"`, which has 2,000.

    Returns:
        The uint8 images `(count, 28, 28)`, and their labels `(count,)` from 0 to 9.

    Example:
        >>> images, labels = read_split("test")
        >>> images.shape, labels.shape
        ((2000, 28, 28), (2000,))
    """
    with (resources.files(__name__) / "images.npz").open("rb") as file, np.load(file) as arrays:
        return arrays[f"{split}_images"], arrays[f"{split}_labels"]
