"""Times opening a large folder of class subfolders: python benchmarks/open_folder.py [FILES]."""

import argparse
import io
import os
import pickle
import tempfile
import time
from pathlib import Path

from PIL import Image

from shiftjax.data.pixels import check_images
from shiftjax.tasks.classification.data import datasets

_CLASSES = 1000
_TARGET_SECONDS = 30


def write_folder(root: Path, count: int) -> None:
    """The files of a class are hard links to one small JPEG, so they take almost no space."""
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "jpeg")
    for i in range(count):
        name = f"n{i % _CLASSES:08}"
        path = root / name / f"{name}_{i // _CLASSES}.JPEG"
        if i < _CLASSES:
            path.parent.mkdir()
            path.write_bytes(buffer.getvalue())
        else:
            os.link(path.with_name(f"{name}_0.JPEG"), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", metavar="FILES", type=int, nargs="?", default=500_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as root:
        write_folder(Path(root), count)
        start = time.perf_counter()
        found = datasets.open_sources(root, ["train", "test"])
        opened = time.perf_counter()
        for source in found:
            check_images(source)
        checked = time.perf_counter()
    print(f"Opened {count:,} files in {opened - start:.1f} s (target: {_TARGET_SECONDS} s).")
    print(f"Checked a sample of them in {checked - opened:.1f} s.")
    print(f"Each worker receives {len(pickle.dumps(found[0].records)) / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
