"""Reading every image and mask once, so that a bad file stops a run before it starts."""

import contextlib
import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from shiftjax.errors import UsageError
from shiftjax.images.files import upright
from shiftjax.images.inspection import read_either
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Labels
from shiftjax.tasks.segmentation.data import masks
from shiftjax.tasks.segmentation.data.labels import IGNORED, Labelling, to_classes
from shiftjax.tasks.segmentation.data.pairs import Pairs


class Findings(NamedTuple):
    """What one image and its mask hold.

    Attributes:
        size: The height and width of the upright image.
        is_grey: Whether the image is a grey photo.
        orientation: The EXIF orientation by which the mask is still to be turned.
        mask: The mask with one pixel of each label, and only the colours that it uses.
        mask_size: Its height and width.
        labels: The number of its pixels with each label, but for those that are missing.
        mark: Changes with its labels, and not with the other masks of its set.
    """

    size: Pair
    is_grey: bool
    orientation: int
    mask: masks.Mask
    mask_size: Pair
    labels: dict[int, int]
    mark: str

    def read_classes(self, path: Path, labels: Labels) -> np.ndarray:
        classes = to_classes(labels, (mask := masks.read_mask(path, labels)).labels)
        if mask.missing is not None:
            classes[mask.missing] = IGNORED
        return upright(classes, self.orientation)


Survey = Mapping[tuple[Path, Path], Findings]


def survey(pairs: Pairs, labelling: Labelling, known: Labels) -> tuple[Survey, Labels]:
    """Returns what each pair holds and how its mask is read, given how a model's masks were."""
    nodata_is_label = (labelling if labelling.has("nodata_is_label") else known).nodata_is_label
    how = Labels(colours=known.colours, by_colour=known.by_colour, nodata_is_label=nodata_is_label)
    if labelling.colours or (known.by_colour and labelling.has("first_label")):
        colours = tuple(enumerate(labelling.colours or ()))
        how = replace(how, colours=colours, by_colour=bool(colours))
    try:
        return _survey(pairs, labelling, known, how)
    except UsageError as error:
        if how.colours and not how.by_colour:  # they may have its colours under other indices
            with contextlib.suppress(UsageError):
                return _survey(pairs, labelling, known, replace(how, by_colour=True))
        elif how.colours and not labelling.colours and "`colours`" in str(error):
            error.args = (f"{error} If these masks hold plain labels, set `first_label`.",)
        raise


def _survey(
    pairs: Pairs, labelling: Labelling, known: Labels, how: Labels
) -> tuple[Survey, Labels]:
    with ThreadPoolExecutor() as pool:
        results = pool.map(functools.partial(_examine, how=how), pairs)
        progress = tqdm(results, "Checking files", len(pairs), leave=False, delay=3, disable=None)
        found = dict(zip(pairs, progress, strict=True))
    shared = masks.shared_manner({mask: x.mask for (_, mask), x in found.items()}, known)
    shared["by_index"] |= labelling.index_is_label
    settled = (x for x in (how.nodata_is_label, known.keeps_zero) if x is not None)
    shared["keeps_zero"] = next(settled, _keeps_zero(found, labelling))
    how = replace(how, **shared)
    for pair, alone in found.items():
        if not alone.mask.answers.items() <= shared.items():
            found[pair] = _examine(pair, how)._replace(mark=alone.mark)
    if not any(x.labels for x in found.values()):
        raise UsageError(f"{pairs[0][1]} and the other masks call all their pixels missing.")
    palettes = {f"the mask {mask}": x.mask.palette for (_, mask), x in found.items()}
    try:
        colours = masks.shared_palette({"the model's masks": dict(how.colours), **palettes})
        how = how if how.by_colour else replace(how, colours=colours)
    except UsageError:
        if not (labelling.index_is_label or labelling.is_stored):
            raise
    oriented, drawn = _oriented(found, labelling.mask_orientation)
    return oriented, replace(how, mask_orientation=drawn)


def _keeps_zero(found: Survey, labelling: Labelling) -> bool:
    """Tools that burn shapes into a raster call the rest nodata, but one class needs a second."""
    others = {label for x in found.values() for label in x.labels} - {0, labelling.ignore_label}
    is_background = len(others) < 2 and (labelling.count or 0) <= 2 and labelling.first_label == 0
    return is_background or labelling.ignore_label is None


def _examine(pair: tuple[Path, Path], how: Labels) -> Findings:
    (image, orientation), mask = read_either(pair[0]), masks.read_mask(pair[1], how)
    stored = _count(mask.labels)
    labels = stored if mask.missing is None else _count(mask.labels[~mask.missing])
    used = {index: mask.palette[index] for index in labels if index in mask.palette}
    return Findings(
        size=(image.height, image.width),
        is_grey=isinstance(image, Image.Image) and image.mode == "L",
        orientation=1 if mask.has_orientation else orientation,
        mask=mask._replace(labels=np.array(list(labels)), palette=used, missing=None),
        mask_size=(mask.labels.shape[0], mask.labels.shape[1]),
        labels=labels,
        mark=str(sorted(stored.items())),
    )


def _count(mask: np.ndarray) -> dict[int, int]:
    labels, counts = np.unique(mask, return_counts=True)
    return dict(zip(labels.tolist(), counts.tolist(), strict=True))


def _oriented(found: Survey, drawn: str | None) -> tuple[Survey, str | None]:
    """Settles whether masks were drawn on upright photos or on their stored pixels.

    Sizes tell for a photo that lies on its side, and the others are taken to be like those.
    """
    told = {
        pair: "upright" if x.mask_size == x.size else "stored"
        for pair, x in found.items()
        if x.orientation > 4 and x.size[0] != x.size[1]
    }
    usual = drawn or (next(iter(told.values())) if len(set(told.values())) == 1 else None)
    settled = {}
    for (image, mask), x in found.items():
        own = drawn or told.get((image, mask), usual)
        if own is None and x.orientation != 1:
            raise UsageError(
                f"{image} has the EXIF orientation {x.orientation}. Was its mask drawn on the "
                "photo as viewers show it, or on its stored pixels? Set `mask_orientation` to "
                "upright or to stored."
            )
        settled[image, mask] = x = x if own == "stored" else x._replace(orientation=1)
        height, width = x.mask_size
        if x.size != ((width, height) if x.orientation > 4 else (height, width)):
            raise UsageError(
                f"The mask {mask} has the size {width}×{height}, but its image {image}, turned "
                f"upright, has {x.size[1]}×{x.size[0]}."
            )
    return settled, usual
