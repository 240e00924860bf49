"""The part of Fashion-MNIST that ships with the package, as a TFDS data set."""

from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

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

Examples = Iterator[tuple[int, dict[str, Any]]]


class FashionMnistSmall(tfds.core.GeneratorBasedBuilder):
    """The first 1,000 training and 200 test images of each class. Nothing is downloaded."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(28, 28, 1)),
            "label": tfds.features.ClassLabel(names=CLASS_NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            homepage="https://github.com/zalandoresearch/fashion-mnist",
            citation="Xiao, Rasul and Vollgraf, Fashion-MNIST, arXiv:1708.07747, 2017.",
            license="MIT, copyright 2017 Zalando SE",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Examples]:
        return {split: self._generate_examples(split) for split in ("train", "test")}

    def _generate_examples(self, split: str) -> Examples:
        images, labels = read_split(split)
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            # TFDS needs TensorFlow to encode an array, but not a Pillow image.
            yield index, {"image": Image.fromarray(image), "label": int(label)}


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
