"""From image files to a classifier's or an encoder's input, and through the model in batches."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shiftjax.errors import UsageError
from shiftjax.images import UnreadableImage, cut
from shiftjax.inference.batches import each_output, finite
from shiftjax.inference.inputs import ImageFiles
from shiftjax.log import warn
from shiftjax.ops.crops import select_crop
from shiftjax.preprocessing import Preprocessing
from shiftjax.preprocessing.images import normalised


class View(NamedTuple):
    """What a network sees of a file.

    Attributes:
        pixels: Its input.
        box: The top, left, height and width of that in the upright file's pixels, if it is known.
        radius: In the crop frame, the certificate in the file's pixels.
        lacks_margin: Whether a crop was chosen from a file no larger than the network's input.
    """

    pixels: np.ndarray
    box: np.ndarray | None = None
    radius: int | None = None
    lacks_margin: bool = False


def outputs(
    function: Callable[[np.ndarray], Any],
    images: ImageFiles,
    preprocess: Preprocessing,
    batch_size: int,
    *,
    located: bool = False,
) -> Iterator[tuple[str, View, Any]]:
    """Yields each readable file's path, its view, and the function's finite output for that.

    `located` asks for every view's box. In the crop frame the function is given the chosen crops.
    """
    read = _chosen_view if preprocess.framed else functools.partial(_usual_view, located=located)
    preprocess = images.suited(preprocess)
    batch_size, has_remarked = min(batch_size, len(images)), False
    loaded, ahead = itertools.tee(images.read(lambda path: read(path, preprocess), batch_size))
    results = each_output(function, (view.pixels for _, view in ahead), batch_size)
    for output, (file, view) in zip(results, loaded, strict=True):
        if not has_remarked and (has_remarked := view.lacks_margin):
            warn(
                f"{file.path} has no margin to spend, so the crop frame steadies it little. "
                f"Give images of at least {max(preprocess.size)} pixels a side."
            )
        yield file.path, view, finite(output, file.path)


def _usual_view(path: str, preprocess: Preprocessing, located: bool) -> View:
    if not located:  # a large JPEG is then decoded at a fraction of its size
        return View(preprocess(preprocess.read(path, at_least=preprocess.decode_side)))
    image = preprocess.read(path)
    return View(preprocess(image), np.concatenate(preprocess.box((image.height, image.width))))


def _chosen_view(path: str, preprocess: Preprocessing) -> View:
    """Chooses at the file's own resolution, where a shift is a whole number of pixels."""
    image, size = preprocess.decoded(path), preprocess.trained_size
    whole = np.atleast_3d(np.asarray(image))
    corner, extent = np.round(preprocess.box((image.height, image.width))).astype(int)
    pixels = cut(whole, corner, tuple(extent), preprocess.background)
    rows, columns = np.round(extent * size / preprocess.size).astype(int).tolist()
    try:
        (offset,), (radius,) = select_crop(normalised(pixels, preprocess)[None], (rows, columns))
    except UsageError:
        raise UnreadableImage(
            f"{path} has only {image.height}×{image.width} pixels, too few to choose a crop from. "
            "Give a larger image, or `frame`=none."
        ) from None
    # What enters a file that is padded with the background enters the view's inside.
    is_padded = (corner < 0).any() or (corner + extent > whole.shape[:2]).any()
    crop = preprocess.wrapped(cut(pixels, offset, (rows, columns)))
    resized = crop.resize(size[::-1], preprocess.resampling)
    box = np.array([*(corner + offset), rows, columns])
    pixels = normalised(np.asarray(resized), preprocess)
    lacks_margin = image.height <= size[0] or image.width <= size[1]
    return View(pixels, box, 0 if is_padded else int(radius), lacks_margin)
