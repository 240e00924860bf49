"""Measures a segmenter's tiles: how much their seams show, and whether they follow the content.

    python -m experiments.frames.tiles SOURCE IMAGES [--tile=N]

The images must be several tiles large.
"""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

import shiftjax
from experiments.frames import tables
from shiftjax.images import read_image
from shiftjax.inference.inputs import ImageFiles
from shiftjax.tasks.segmentation import tiling

# How far apart the two cuts of a scene lie, down and to the right.
APART = 11, 29


def evenly(lattice: tiling.Lattice) -> tiling.Lattice:
    """The same tiles under even weights."""

    def even(lines: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
        covers = np.bincount(np.concatenate([x + np.arange(len(w)) for x, w in lines]))
        return [(x, (1 / covers[x : x + len(w)]).astype(np.float32)) for x, w in lines]

    return lattice._replace(rows=even(lattice.rows), columns=even(lattice.columns))


def edges(mask: np.ndarray, lattice: tiling.Lattice, side: int) -> np.ndarray:
    """Label edges and pairs of neighbours: across a tile's border, and elsewhere."""
    counts = np.zeros((2, 2))
    for labels, lines in [(mask, lattice.rows), (mask.T, lattice.columns)]:
        differs = labels[1:] != labels[:-1]
        on_seam = np.isin(np.arange(1, len(labels)), [[x, x + side] for x, _ in lines])
        counts += [[differs[where].sum(), differs[where].size] for where in (on_seam, ~on_seam)]
    return counts


def measure(source: str, folder: str, side: int) -> dict[str, Any]:
    (model, variables), preprocess = shiftjax.load(source), shiftjax.metadata(source).preprocessing
    segment = functools.partial(jax.jit(model.apply), variables)

    def lattice_of(image: np.ndarray, point: Any) -> tiling.Lattice:
        return tiling.Lattice.over(
            image.shape[:2], (side, side), (tiling.USUAL_OVERLAP,) * 2, point
        )

    def mask_of(image: np.ndarray, lattice: tiling.Lattice) -> np.ndarray:
        return np.asarray(next(tiling.blended_logits(segment, [(image, lattice)], 4)).argmax(-1))

    counts, shared, alike = [], [], []
    for _, image in ImageFiles([folder]).read(lambda path: preprocess(read_image(path)), 1):
        fixed, following = (lattice_of(image, x) for x in (None, tiling.scene_point(image)))
        counts.append(
            [edges(mask_of(image, x), x, side) for x in (evenly(fixed), fixed, following)]
        )

        cuts = image[: -APART[0], : -APART[1]], image[APART[0] :, APART[1] :]
        points: list[Any] = [tiling.scene_point(cut) for cut in cuts]
        shared.append(tuple(points[0] - points[1]) == APART)
        if shared[-1]:
            pairs = [
                [mask_of(cut, lattice_of(cut, x)) for cut, x in zip(cuts, starts, strict=True)]
                for starts in ([None, None], points)
            ]
            # A tile from either cut's border, only whole tiles cover a pixel.
            same = [a[APART[0] :, APART[1] :] == b[: -APART[0], : -APART[1]] for a, b in pairs]
            alike.append([x[side:-side, side:-side].mean() for x in same])
    rates = np.divide(*np.moveaxis(np.sum(counts, axis=0), -1, 0))
    return {
        "images": len(shared),
        "tile": side,
        "seam_ratio": (rates[:, 0] / rates[:, 1]).tolist(),
        "shared_point": sum(shared),
        "pixels_alike": (100 * np.mean(alike, axis=0)).tolist(),
        "masks_identical": np.sum(np.array(alike) == 1, axis=0).tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("images", type=Path)
    parser.add_argument("--tile", type=int, default=64)
    flags = parser.parse_args()
    result = measure(flags.source, str(flags.images), flags.tile)
    print(json.dumps(result))
    tables.record("tiles", result)


if __name__ == "__main__":
    main()
