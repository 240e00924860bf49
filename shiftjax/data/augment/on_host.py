"""What happens to one example on its way into a batch."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.data.augment.rand_augment import rand_augment, translated
from shiftjax.data.source import Row
from shiftjax.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The random changes that the host makes to a training image. See also `on_device`.

    Attributes:
        max_shift: How many pixels the image may move over its background, each way.
        flip: Whether half of the images are mirrored.
        crop_area: The least and the greatest share of the area that a random resized crop keeps.
            None fits the image as evaluation does.
        rand_augment: RandAugment's magnitude, from 0 to 10. None turns it off.
        margin: The pixels round the image that are left for shifts on the device.
    """

    max_shift: int = 0
    flip: bool = False
    crop_area: tuple[float, float] | None = None
    rand_augment: float | None = None
    margin: int = 0

    def __call__(
        self, image: Any, rng: np.random.Generator, preprocessing: Preprocessing
    ) -> np.ndarray:
        """Takes a photo's random crop to uint8 pixels, and any other image to normalised ones."""
        if self.crop_area is None or preprocessing.raw:
            image = self._distorted(image, rng, preprocessing)
            example = {"image": preprocessing.centred(image, self.margin)}
            return augment(example, rng, max_shift=self.max_shift, flip=self.flip)["image"]
        if self.max_shift:
            top, left = rng.integers(-self.max_shift, self.max_shift + 1, size=2).tolist()
            image = translated(image, top, left, preprocessing.background)
        if self.flip and rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.atleast_3d(np.asarray(self._distorted(image, rng, preprocessing)))

    def _distorted(
        self, image: Image.Image, rng: np.random.Generator, preprocessing: Preprocessing
    ) -> Image.Image:
        if self.rand_augment is None:
            return image
        fill, method = preprocessing.background, preprocessing.interpolation
        return rand_augment(
            image, rng, magnitude=self.rand_augment, fill=fill, interpolation=method
        )


def augment(example: Row, rng: np.random.Generator, *, max_shift: int, flip: bool) -> Row:
    """Moves a normalised image by up to `max_shift` pixels over its background, and may flip it."""
    image = example["image"]
    height, width, _ = image.shape
    top, left = rng.integers(2 * max_shift + 1, size=2)
    image = np.pad(image, ((max_shift, max_shift), (max_shift, max_shift), (0, 0)))
    image = image[top : top + height, left : left + width]
    return {**example, "image": image[:, ::-1] if flip and rng.random() < 0.5 else image}
