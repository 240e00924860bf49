"""Segmenting image files, and saving a mask and an overlay of each."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shiftjax import limits, writing
from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Function
from shiftjax.evaluation.sides import with_weights
from shiftjax.images import Decoded
from shiftjax.inference.inputs import ImageFile, ImageFiles
from shiftjax.inference.pictures import palette, shown
from shiftjax.log import warn
from shiftjax.models.framed_model import FramedModel
from shiftjax.ops.arrays import Pair, as_pair
from shiftjax.ops.boundaries import Boundary
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.preprocessing.images import normalised
from shiftjax.tasks.segmentation import tiling
from shiftjax.tasks.segmentation.predict.seams import seam_of
from shiftjax.tasks.shared import PREDICTIONS
from shiftjax.weights.description import Description, Saved

_KINDS = ("mask", "overlay")
# A scale is rounded to a fraction of at most this denominator: by a percent or two at most.
_DENOMINATOR = 64


class Tiles(NamedTuple):
    """A tile's `size`, the share of it that the next one covers too, and the most in a batch."""

    size: Pair
    overlap: tuple[float, float]
    batch_size: int


class _Scene(NamedTuple):
    """An image as the segmenter takes it.

    Attributes:
        pixels: The image, padded, scaled and normalised.
        padding: For each axis, the file's pixels that were added before it and after it.
        point: In the crop frame, the pixel of `pixels` that the tiles are laid from.
        file_point: The same pixel in the file.
        seam: The pixel of the file that was rolled to the corner.
    """

    pixels: np.ndarray
    padding: np.ndarray = np.zeros((2, 2), int)
    point: np.ndarray | None = None
    file_point: np.ndarray | None = None
    seam: np.ndarray = np.zeros(2, int)


def write_masks(
    saved: Saved,
    inputs: Sequence[str],
    *,
    top: int,
    skip_unreadable: bool,
    batch_size: int,
    output: str,
    overwrite: bool,
    whole: bool,
    tile: str | None,
    overlap: float | None,
) -> Iterator[dict[str, Any]]:
    """Yields for each `image` the paths of its `mask` and `overlay`, and its largest `classes`.

    The crop frame adds the `point` that the tiles were laid from. `top` classes are listed, by
    `index`, `name` and `share` of the pixels. The other keywords are the settings of `predict`.
    """
    images = ImageFiles(inputs, skip_unreadable=skip_unreadable)
    description, has_remarked = saved.description, False
    preprocess, names = description.metadata.preprocessing, description.metadata.class_names
    preprocess, folder = images.suited(preprocess), writing.on_disk(output or PREDICTIONS)
    if (tiles := _tiles(description, whole, tile, overlap, batch_size)) is None:
        preprocess = dataclasses.replace(preprocess, image_size=None)
    outputs, boundary = _output_paths(images.files, folder), _promised_boundary(description)
    writing.check(
        [path for paths in outputs.values() for path in paths.values()],
        overwrite=overwrite,
        inputs=(file.path for file in images.files),
    )

    segment = with_weights(saved)(description.model, description.placed_method)
    done: set[ImageFile] = set()
    for file, image in images.read(preprocess.read, ahead=1):
        scene = _from_seam(image, preprocess, boundary) if boundary else _Scene(preprocess(image))
        if tiles and description.spends_margin:
            if (np.array(scene.pixels.shape[:2]) > tiles.size).any():
                scene = _following(image, preprocess, tiles.size)
            elif not has_remarked:
                has_remarked = True
                warn(
                    f"{file.path} fits in one tile, so the crop frame has no margin to spend and "
                    "steadies nothing. Give a smaller `tile`."
                )
        logits = _logits(segment, scene, tiles, description.model.stride)
        height, width = (scene.padding.sum(axis=1) + image.size[::-1]).tolist()
        above, left = scene.padding[:, 0]
        classes = tiling.classes_at(logits, (height, width))[above:, left:]
        classes = np.roll(classes[: image.height, : image.width], scene.seam, (0, 1))

        paths, paint = outputs[file], Image.fromarray(palette(len(names))[classes])
        # An image that was given twice replaces its own files.
        with writing.whole(*paths.values(), overwrite=overwrite or file in done) as (mask, overlay):
            _mask(classes, len(names)).save(mask)
            Image.blend(shown(image), paint, 0.5).save(overlay)
        done.add(file)

        shares = np.bincount(classes.ravel()) / classes.size
        largest = [i for i in np.argsort(-shares, kind="stable")[:top].tolist() if shares[i]]
        listed = [{"index": i, "name": names[i], "share": float(shares[i])} for i in largest]
        point = {} if scene.file_point is None else {"point": scene.file_point.tolist()}
        written = {kind: str(path) for kind, path in paths.items()}
        yield {"image": file.path, **written, "classes": listed, **point}


def _logits(segment: Function, scene: _Scene, tiles: Tiles | None, stride: int) -> Any:
    height, width, _ = scene.pixels.shape
    size, overlap, most = tiles or Tiles((max(height, stride), max(width, stride)), (0, 0), 1)
    lattice = tiling.Lattice.over((height, width), size, overlap, scene.point)
    # Tiles that follow the content must round alike in every scene, so they keep one batch size.
    is_alone = len(lattice.rows) == len(lattice.columns) == 1
    batch_size = 1 if is_alone else tiling.tiles_per_device(size, most)
    return next(tiling.blended_logits(segment, [(scene.pixels, lattice)], batch_size))


def _promised_boundary(description: Description) -> Boundary | None:
    """Says along which axes a model's masks move exactly with its input, if they do at all."""
    if isinstance(model := description.model, FramedModel):
        return None if description.spends_margin else model.frame.placement.boundary
    return model.policy.boundary if model.policy.anchored else None


def _from_seam(image: Decoded, preprocess: DensePreprocessing, boundary: Boundary) -> _Scene:
    """Scaling and tiling lay fixed grids, so all rolls of a file must be one array before that."""
    pixels = np.atleast_3d(np.asarray(preprocess.decoded(image)))
    seam = seam_of(pixels, np.multiply(preprocess.std, 1 if preprocess.raw else 255), boundary)
    return _Scene(preprocess(preprocess.wrapped(np.roll(pixels, -seam, (0, 1)))), seam=seam)


def _following(image: Decoded, preprocess: DensePreprocessing, tile: Pair) -> _Scene:
    """Finds the point in the file's own pixels, and lays the scaled pixels from it too.

    Scaled by p/q, every q-th pixel of a file starts a new pixel. The padding makes the point one.
    """
    image, own = preprocess.decoded(image), (image.height, image.width)
    point = tiling.scene_point(normalised(np.asarray(image), preprocess))
    if point is None:
        return _Scene(preprocess(image))
    padding, size, place = [], [], []
    for length, scaled, side, at in zip(own, preprocess.scaled_size(own), tile, point, strict=True):
        scale, before = Fraction(scaled, length), 0
        if scaled > side:  # otherwise one tile spans the axis, wherever the point is
            scale = scale.limit_denominator(max(_DENOMINATOR, math.ceil(length / scaled)))
            before = -int(at) % scale.denominator
        padding.append((before, -(before + length) % scale.denominator))
        size.append(int((length + sum(padding[-1])) * scale))
        place.append(int((before + int(at)) * scale))
    padded = np.pad(np.atleast_3d(np.asarray(image)), [*padding, (0, 0)], mode="edge")
    resized = preprocess.wrapped(padded).resize((size[1], size[0]), preprocess.resampling)
    pixels = normalised(np.asarray(resized), preprocess)
    return _Scene(pixels, np.array(padding), np.array(place), point)


def _mask(classes: np.ndarray, count: int) -> Image.Image:
    """Each pixel holds its class: as an index into a palette, or in 16 bits if none has room."""
    if count > 256:
        return Image.fromarray(classes.astype(np.uint16))
    mask = Image.fromarray(classes.astype(np.uint8))
    mask.putpalette(palette(count).tobytes())
    return mask


def _output_paths(images: Sequence[ImageFile], folder: Path) -> dict[ImageFile, dict[str, Path]]:
    """Names the files after their images, and numbers those whose names would clash."""
    outputs, taken, copies = {}, set(), collections.Counter[str]()
    for image in dict.fromkeys(images):
        name = PurePath(image.name)
        stem = first = str(name.parent / name.stem)
        while stem.casefold() in taken:
            copies[first] += 1
            stem = f"{first}-{copies[first] + 1}"
        taken.add(stem.casefold())
        outputs[image] = {kind: folder / f"{stem}_{kind}.png" for kind in _KINDS}
    return outputs


def _tiles(
    description: Description, whole: bool, tile: str | None, overlap: float | None, batch_size: int
) -> Tiles | None:
    if whole:
        if tile or overlap is not None:
            raise UsageError("`whole` lays no tiles. Leave out either it, or `tile` and `overlap`.")
        if description.spends_margin:
            raise UsageError("`whole` leaves the crop frame no margin to spend. Add `frame`=none.")
        return None
    size = description.metadata.preprocessing.shape[:2] if tile is None else _size(tile)
    if min(size) < (stride := description.model.stride):
        raise UsageError(f"This model needs a `tile` of at least {stride}, got {tile}.")
    overlap = tiling.USUAL_OVERLAP if overlap is None else overlap
    if not 0 <= overlap < min(size) or (overlap > 1 and overlap % 1):
        raise UsageError(
            f"`overlap` must be a share below 1 or whole pixels below {min(size)}, not {overlap:g}."
        )
    rows, columns = (overlap if overlap < 1 else overlap / side for side in size)
    return Tiles(size, (rows, columns), batch_size)


def _size(text: str) -> Pair:
    sides = text.strip("()[] ").lower().replace("x", ",").split(",")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise UsageError(f"`tile` must be a side or HEIGHT,WIDTH in pixels, got {text!r}.")
    return as_pair("`tile`", (int(sides[0]), int(sides[-1])), 0, limits.SIDE)
