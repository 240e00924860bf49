"""Segmenting image files, and saving a mask and an overlay of each."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.evaluation import tiling
from shiftjax.evaluation.pictures import palette
from shiftjax.images import check_headers, read_image
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.weights.description import Saved

_KINDS = ("mask", "overlay")


def write_masks(
    saved: Saved, paths: Sequence[str], folder: Path, *, count: int, whole: bool, overwrite: bool
) -> Iterator[dict[str, Any]]:
    """Yields for each `image` the paths of its `mask` and `overlay`, and its largest `classes`.

    Args:
        saved: A segmenter.
        paths: The images.
        folder: Where to write.
        count: How many classes to list, by `index`, `name` and `share` of the pixels.
        whole: Whether each image runs at its own size, neither scaled nor in tiles.
        overwrite: Whether files that exist may be replaced.
    """
    model, metadata = saved.description.model, saved.description.metadata
    preprocess, names = metadata.preprocessing, metadata.class_names
    assert isinstance(preprocess, DensePreprocessing)
    if whole:
        preprocess = dataclasses.replace(preprocess, image_size=None)
    check_headers(paths)
    outputs = _output_paths(paths, folder, overwrite)

    segment = functools.partial(jax.jit(model.apply), jax.device_put(saved.read()))
    folder.mkdir(parents=True, exist_ok=True)
    for path, files in zip(paths, outputs, strict=True):
        pixels = preprocess(image := read_image(path))
        own_size = max(pixels.shape[0], model.stride), max(pixels.shape[1], model.stride)
        (logits,) = tiling.tiled_logits(
            segment, [pixels], own_size if whole else preprocess.tile, 1
        )
        classes = tiling.classes_at(logits, (image.height, image.width))
        _mask(classes, len(names)).save(files["mask"])
        paint = Image.fromarray(palette(len(names))[classes])
        Image.blend(image.convert("RGB"), paint, 0.5).save(files["overlay"])

        shares = np.bincount(classes.ravel()) / classes.size
        largest = [i for i in np.argsort(-shares, kind="stable")[:count].tolist() if shares[i]]
        listed = [{"index": i, "name": names[i], "share": float(shares[i])} for i in largest]
        yield {"image": path, **{kind: str(x) for kind, x in files.items()}, "classes": listed}


def _mask(classes: np.ndarray, count: int) -> Image.Image:
    """Each pixel holds its class: as an index into a palette, or in 16 bits if none has room."""
    if count > 256:
        return Image.fromarray(classes.astype(np.uint16))
    mask = Image.fromarray(classes.astype(np.uint8))
    mask.putpalette(palette(count).tobytes())
    return mask


def _output_paths(paths: Sequence[str], folder: Path, overwrite: bool) -> list[dict[str, Path]]:
    """Names the files after their images, and numbers those whose names would clash."""
    outputs, taken = [], set()
    for path in paths:
        stem, copy = Path(path).stem, 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{Path(path).stem}-{copy}"
        taken.add(stem.casefold())
        outputs.append({kind: folder / f"{stem}_{kind}.png" for kind in _KINDS})
    inputs = {Path(path).resolve() for path in paths}
    for file in (file for files in outputs for file in files.values()):
        if file.resolve() in inputs:
            raise UsageError(f"{file} is one of the images. Choose another --output.")
        if file.exists() and not overwrite:
            raise UsageError(f"{file} exists. Choose another --output, or add --overwrite.")
    return outputs
