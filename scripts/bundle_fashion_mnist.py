"""Rebuilds the part of Fashion-MNIST that ships in the package.

    python scripts/bundle_fashion_mnist.py FOLDER

FOLDER holds the four original `*-ubyte.gz` files, from github.com/zalandoresearch/fashion-mnist or
Debian's `dataset-fashion-mnist`. The bundle is the first images of each class in each split.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np

BUNDLE = Path(__file__).parents[1] / "shiftjax/data/fashion_mnist/images.npz"
SPLITS = {"train": ("train", 1000), "test": ("t10k", 200)}  # file prefix, images per class


def read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    arrays = {}
    for split, (prefix, per_class) in SPLITS.items():
        images = read_idx(folder / f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz", 8)
        kept = np.sort([np.flatnonzero(labels == c)[:per_class] for c in range(10)], axis=None)
        arrays[f"{split}_images"], arrays[f"{split}_labels"] = images[kept], labels[kept]
    np.savez_compressed(BUNDLE, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
