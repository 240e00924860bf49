"""From an image to a model's input, the same way in training and after it."""

import dataclasses
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from shiftjax.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Fits an image to a model's size and normalises it.

    Attributes:
        image_size: The side of the square that the model was trained on.
        enlarge: Whether a smaller image is scaled up. Otherwise it is centred on the background.
        mean: The mean of each channel on a scale of 0 to 1: one for grey, three for RGB. It is
            also the colour of the background, which therefore normalises to zero.
        std: The standard deviation of each channel, on the same scale.

    Example:
        >>> preprocess = Preprocessing(image_size=32, enlarge=False, mean=(0.0,), std=(0.5,))
        >>> x = preprocess(np.full((28, 28), 255, np.uint8))
        >>> x.shape, x[0, 0].item(), x[2, 2].item()
        ((32, 32, 1), 0.0, 2.0)
    """

    image_size: int
    enlarge: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the result."""
        return self.image_size, self.image_size, len(self.mean)

    def __call__(self, image: Any) -> np.ndarray:
        """Takes one Pillow image or uint8 array to a float32 `(height, width, channels)`."""
        image = _as_image(image).convert("L" if len(self.mean) == 1 else "RGB")
        side = self.image_size
        if image.size != (side, side) and (self.enlarge or max(image.size) > side):
            image = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)

        pixels = np.atleast_3d(np.asarray(image, np.float32)) / 255
        normalised = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        top, left = (side - image.height) // 2, (side - image.width) // 2
        canvas = np.zeros(self.shape, np.float32)
        canvas[top : top + image.height, left : left + image.width] = normalised
        return canvas


def _as_image(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        if image.mode.startswith("I;16"):  # Pillow's own conversion would clip these
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image
    pixels = np.asarray(image)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in [(), (1,), (3,), (4,)]
    ):
        raise UsageError(
            "Expected one Pillow image or one uint8 array (height, width[, channels]), "
            f"got {pixels.dtype} of shape {pixels.shape}."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
