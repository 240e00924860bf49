"""Embedding image files, into an archive that NumPy opens."""

import collections
import dataclasses
import functools
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib import format as npy

from shiftjax import writing
from shiftjax.errors import UsageError
from shiftjax.inference import views
from shiftjax.inference.inputs import ImageFiles
from shiftjax.models.registry import network_of
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Saved


def embeddings(
    saved: Saved, images: ImageFiles, *, dense: bool, batch_size: int
) -> Iterator[dict[str, Any]]:
    """Yields each image's row of every array of the archive. A head or a decoder is left off."""
    saved = adapt(saved, {"task": "classification", "num_classes": None})
    description, preprocess = saved.description, saved.description.metadata.preprocessing
    if dense and description.options["views"] > 1:
        raise UsageError("The tokens of several views lie on different grids. Give `views`=1.")
    if dense:  # stretched, so that photos of all shapes have as many tokens
        fraction = max(preprocess.crop_fraction, 1.0)
        preprocess = dataclasses.replace(preprocess, keep_aspect=False, crop_fraction=fraction)
        preprocess = preprocess.with_settings({"accept": "crop"})  # nothing is cut off

    @jax.jit
    def embed(variables: Any, batch: np.ndarray) -> Any:
        if not dense:
            pooled = description.model.apply(variables, batch, method=description.placed_method)
            return jnp.asarray(pooled, jnp.float32)
        model = network_of(description.model) if preprocess.framed else description.model
        level: Any = model.apply(variables, batch, method="features", normalised=True)[-1]
        return level.replace(tokens=level.tokens.astype(jnp.float32))

    function = functools.partial(embed, jax.device_put(saved.read()))
    results = views.outputs(function, images, preprocess, batch_size, located=dense)
    for path, (_, box, radius, _), output in results:
        row = {"names": path, "embeddings": output.tokens if dense else output}
        if box is not None:
            row["boxes"] = box.astype(np.float32)
        if box is not None and dense:
            pixel = box[2:] / preprocess.trained_size
            row["offsets"] = (box[:2] + pixel * output.offset).astype(np.float32)
            row["strides"] = (pixel * output.stride).astype(np.float32)
        if radius is not None:
            row["radii"] = np.int32(radius)
        yield row


def write_archive(
    path: Path, rows: Iterable[Mapping[str, Any]], *, overwrite: bool
) -> tuple[int, ...]:
    """Writes an .npz whole or not at all, and returns the shape of its `embeddings`.

    Those wait on the disk, since they may not fit in memory and their count is known only last.
    """
    others: dict[str, list[Any]] = collections.defaultdict(list)
    with writing.whole(path, overwrite=overwrite) as (partial,):
        spool = partial.with_suffix(".rows")
        with spool.open("wb") as file:
            for row in rows:
                file.write(row["embeddings"].tobytes())
                for key in row.keys() - {"embeddings"}:
                    others[key].append(row[key])
        shape = (len(others["names"]), *row["embeddings"].shape)
        arrays: dict[str, Any] = {key: np.array(others[key]) for key in sorted(others)}
        np.savez(partial, **arrays)
        with (
            zipfile.ZipFile(partial, "a") as archive,
            archive.open("embeddings.npy", "w", force_zip64=True) as member,
            spool.open("rb") as file,
        ):
            header = npy.header_data_from_array_1_0(row["embeddings"])
            npy.write_array_header_1_0(member, {**header, "shape": shape, "fortran_order": False})
            shutil.copyfileobj(file, member)
    return shape
