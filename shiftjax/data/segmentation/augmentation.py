"""Random changes that an image and its mask undergo together."""

import numpy as np
from PIL import Image, ImageEnhance

from shiftjax.data.segmentation.labels import IGNORED
from shiftjax.data.segmentation.sources import Record
from shiftjax.data.source import Row
from shiftjax.images import cut
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import DensePreprocessing, normalised

# As in the published recipe, a crop that one class dominates is drawn again.
_DOMINANT_SHARE, _DRAWS = 0.75, 10


def augment(
    record: Record,
    rng: np.random.Generator,
    *,
    preprocessing: DensePreprocessing,
    crop_size: Pair,
    scale: tuple[float, float],
    colour: float,
    max_shift: int,
    flip: bool,
) -> Row:
    """Scales, crops, recolours and may flip an example. Beyond its edge pixels are ignored.

    Args:
        record: The example.
        rng: Decides everything.
        preprocessing: Gives the usual size, which `scale` multiplies, and the normalisation.
        crop_size: The height and width of the result.
        scale: The least and the greatest factor.
        colour: How far a photo's brightness, contrast and saturation may change, as a share.
        max_shift: How far a crop may reach over the edge when it need not.
        flip: Whether half of the examples are mirrored.
    """
    factor = rng.uniform(*scale)
    size = np.maximum(np.round(factor * np.array(preprocessing.scaled_size(record.size))), 1)
    classes, pixel = record.read_classes(), record.size / size
    slack = size.astype(int) - crop_size
    for _ in range(_DRAWS):
        corner = rng.integers(
            np.minimum(slack, 0) - max_shift, np.maximum(slack, 0) + max_shift + 1
        )
        # Only the part inside the crop is scaled, since a photo may be a hundred times its size.
        start = np.clip(corner, 0, size - 1).astype(int)
        stop = np.clip(corner + crop_size, start + 1, size).astype(int)
        centres = (((np.arange(start[i], stop[i]) + 0.5) * pixel[i]).astype(int) for i in range(2))
        label = cut(classes[np.ix_(*centres)].astype(np.int32), corner - start, crop_size, IGNORED)
        counts = np.bincount(label[label != IGNORED], minlength=1)
        if counts.max() < _DOMINANT_SHARE * counts.sum():
            break

    (top, left), (bottom, right) = start * pixel, np.minimum(stop * pixel, record.size)
    image = preprocessing.decoded(record.image()).resize(
        (stop - start)[::-1].tolist(),
        preprocessing.resampling,
        box=(left, top, right, bottom),
    )
    if colour and isinstance(image, Image.Image):
        for enhance in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhance(image).enhance(1 + rng.uniform(-colour, colour))
    pixels = cut(normalised(np.asarray(image), preprocessing), corner - start, crop_size, 0)
    step = -1 if flip and rng.random() < 0.5 else 1
    return {"image": pixels[:, ::step], "label": label[:, ::step]}
