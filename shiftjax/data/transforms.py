"""What happens to one example on its way into a batch."""

import io
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.preprocessing import Preprocessing

Example = dict[str, Any]


def decode(record: Example, preprocessing: Preprocessing) -> Example:
    """Turns a stored record into a normalised image and its label."""
    with Image.open(io.BytesIO(record["image"])) as image:
        return {"image": preprocessing(image), "label": np.int32(record["label"])}


def augment(example: Example, rng: np.random.Generator, *, max_shift: int, flip: bool) -> Example:
    """Moves a normalised image by up to `max_shift` pixels over its background, and may flip it."""
    image = example["image"]
    height, width, _ = image.shape
    top, left = rng.integers(2 * max_shift + 1, size=2)
    image = np.pad(image, ((max_shift, max_shift), (max_shift, max_shift), (0, 0)))
    image = image[top : top + height, left : left + width]
    return {**example, "image": image[:, ::-1] if flip and rng.random() < 0.5 else image}
