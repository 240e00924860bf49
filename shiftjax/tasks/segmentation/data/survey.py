"""Reading every image and mask once, so that a bad file stops a run before it starts."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shiftjax.data.source import in_threads
from shiftjax.errors import UsageError
from shiftjax.images.files import upright
from shiftjax.images.inspection import read_either
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Labels
from shiftjax.preprocessing.labels import Colour
from shiftjax.tasks.segmentation.data import masks
from shiftjax.tasks.segmentation.data.labels import IGNORED, Labelling, to_classes
from shiftjax.tasks.segmentation.data.pairs import Pairs

# Nobody shows classes in grey levels below this, so those are labels.
_TOO_DARK = 64
_MOST_LISTED = 32


class Findings(NamedTuple):
    """What one image and its mask hold.

    Attributes:
        size: The height and width of the upright image.
        is_grey: Whether the image is a grey photo.
        orientation: The EXIF orientation by which the mask is still to be turned.
        mask_size: The height and width of the mask.
        labels: The number of its pixels with each label, but for those that are missing.
        mark: Changes with its labels, and not with the other masks of its set.
        palette: The colours that it uses. `masks.Mask` explains this and the next two.
    """

    size: Pair
    is_grey: bool
    orientation: int
    mask_size: Pair
    labels: dict[int, int]
    mark: str
    palette: masks.Palette
    answers: Mapping[str, bool]
    is_one_colour: bool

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
    each = in_threads(functools.partial(_examine, how=how), pairs, "Checking files", threads=None)
    found = dict(zip(pairs, each, strict=True))
    shared = _shared_answers(found, labelling, known, how)
    how = replace(how, **shared)
    for pair, alone in found.items():
        if not alone.answers.items() <= shared.items():
            found[pair] = _examine(pair, how)._replace(mark=alone.mark)
    if not any(x.labels for x in found.values()):
        raise UsageError(f"{pairs[0][1]} and the other masks call all their pixels missing.")
    palettes = {f"the mask {mask}": x.palette for (_, mask), x in found.items()}
    try:
        colours = _shared_palette({"the model's masks": dict(how.colours), **palettes})
        how = how if how.by_colour else replace(how, colours=colours)
    except UsageError:
        if not (labelling.index_is_label or labelling.is_stored):
            raise
    oriented, drawn = _oriented(found, labelling.mask_orientation)
    return oriented, replace(how, mask_orientation=drawn)


def _shared_answers(
    found: Survey, labelling: Labelling, known: Labels, how: Labels
) -> dict[str, Any]:
    """Answers for a whole set, given what each mask says when it is read alone, and a model's."""
    each = {mask: x for (_, mask), x in found.items()}
    stencils = [path for path, x in each.items() if x.answers.get("by_alpha")]
    # A stencil whose object fills it has no transparent pixel.
    others = [path for path, x in each.items() if "by_alpha" in x.answers and not x.is_one_colour]
    if others and (odd := [path for path in stencils if len(each[path].labels) > 1]):
        raise UsageError(
            f"The mask {odd[0]} is drawn by its transparency, and {others[0]} by its values. Save "
            "all masks in one way."
        )
    # An optimiser gives some grey masks a palette, and numbers its levels from 0.
    plain = {label for x in each.values() if not x.palette for label in x.labels}
    greys = {(x,) * 3 for x in plain.union(range(_TOO_DARK), known.values, known.ignored)}
    used = {colour for x in each.values() for colour in x.palette.values()}
    widened = [known.is_widened, *(x.answers.get("is_widened") for x in each.values())]
    settled = (x for x in (how.nodata_is_label, known.keeps_zero) if x is not None)
    return {
        "by_alpha": bool(stencils or known.by_alpha) and not others,
        "by_index": labelling.index_is_label or known.by_index or not used <= greys,
        "is_widened": False not in widened,
        "keeps_zero": next(settled, _keeps_zero(found, labelling)),
    }


def _shared_palette(palettes: Mapping[str, masks.Palette]) -> tuple[tuple[int, Colour], ...]:
    """Joins the colours that each mask uses. Raises if an optimiser may have renumbered them."""
    owners: dict[tuple[int, Colour], str] = {}
    for name, palette in palettes.items():
        if len(set(palette.values())) < len(palette):  # its colours do not tell labels apart
            continue
        for index, colour in (x for x in palette.items() if x not in owners):
            if other := next((x for x in owners if index == x[0] or colour == x[1]), None):
                colours = tuple(dict.fromkeys(x for xs in palettes.values() for x in xs.values()))
                listed = f", as in {colours}" * (len(colours) <= _MOST_LISTED)
                raise UsageError(
                    f"The colour {colour} has the index {index} in {name}, but {other[1]} has "
                    f"{other[0]} in {owners[other]}. If colours mean classes, list them in "
                    f"`colours`{listed}. If indices do, set `index_is_label`."
                )
            owners[index, colour] = name
    return tuple(sorted(owners))


def _keeps_zero(found: Survey, labelling: Labelling) -> bool:
    """Tools that burn shapes into a raster call the rest nodata, but one class needs a second."""
    others = {label for x in found.values() for label in x.labels} - {0, labelling.ignore_label}
    is_background = len(others) < 2 and (labelling.count or 0) <= 2 and labelling.first_label == 0
    return is_background or labelling.ignore_label is None


def _examine(pair: tuple[Path, Path], how: Labels) -> Findings:
    (image, orientation), mask = read_either(pair[0]), masks.read_mask(pair[1], how)
    stored = _count(mask.labels)
    labels = stored if mask.missing is None else _count(mask.labels[~mask.missing])
    return Findings(
        size=(image.height, image.width),
        is_grey=isinstance(image, Image.Image) and image.mode == "L",
        orientation=1 if mask.has_orientation else orientation,
        mask_size=(mask.labels.shape[0], mask.labels.shape[1]),
        labels=labels,
        mark=str(sorted(stored.items())),
        palette={index: mask.palette[index] for index in labels if index in mask.palette},
        answers=mask.answers,
        is_one_colour=mask.is_one_colour,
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
