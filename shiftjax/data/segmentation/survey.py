"""Reading every image and mask once, so that a bad file stops a run before it starts."""

import functools
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from shiftjax.data.segmentation import masks
from shiftjax.data.segmentation.folders import Pairs
from shiftjax.data.segmentation.labels import count_labels
from shiftjax.errors import UsageError
from shiftjax.images import read_image
from shiftjax.ops.arrays import Pair

_NEARLY_BLACK = 16


class Findings(NamedTuple):
    """What one image and its mask hold. `labels` counts the pixels of each label."""

    size: Pair
    is_grey: bool
    brightest: int
    labels: dict[int, int]
    palette: masks.Palette


def survey(
    pairs: Pairs, colours: Sequence[masks.Colour] | None
) -> dict[tuple[Path, Path], Findings]:
    with ThreadPoolExecutor() as pool:
        results = pool.map(functools.partial(_examine, colours=colours), pairs)
        progress = tqdm(results, "Checking files", len(pairs), leave=False, delay=3)
        found = dict(zip(pairs, progress, strict=True))
    masks.check_palettes({mask: x.palette for (_, mask), x in found.items()})
    if max(x.brightest for x in found.values()) < _NEARLY_BLACK:
        warnings.warn(
            f"{pairs[0][0]} and all other images are nearly black. Only the upper 8 of 16 bits "
            "are read, so scale images of 10 or 12 bits to the full range.",
            stacklevel=2,
        )
    return found


def _examine(pair: tuple[Path, Path], colours: Sequence[masks.Colour] | None) -> Findings:
    image, mask = read_image(pair[0]), masks.read_mask(pair[1], colours)
    height, width = mask.labels.shape
    if (width, height) != image.size:
        raise UsageError(
            f"The mask {pair[1]} has the size {width}×{height}, but its image {pair[0]}, turned "
            f"upright, has {image.width}×{image.height}."
        )
    labels = count_labels(mask.labels)
    return Findings(
        size=(height, width),
        is_grey=Image.getmodebase(image.mode) == "L",
        brightest=int(np.max(np.asarray(image.convert("L")))),
        labels=labels,
        palette={index: mask.palette[index] for index in labels if index in mask.palette},
    )
