"""The ImageNet-style input pipeline: its speed per core beside timm's, and its memory over time.

    python benchmarks/input_pipeline.py [--folder PHOTOS]

Both take a random resized crop to 224 pixels (bicubic), a flip and `rand-m9-mstd0.5-inc1`, in
worker processes. Like ours, timm's uint8 path leaves normalising, erasing and mixing to the device.
Speed is images per CPU second of the parent and its workers together, so other load on the machine
matters little. It needs Linux, psutil and, for the comparison, timm.
"""

import argparse
import contextlib
import importlib.util
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

SIDE, BATCH, CLASSES = 224, 64, 1000
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ENDLESS = 10**6  # steps
LENGTH = 10**5  # both repeat the photos to this many, as tiny sets cost more for each image
OURS, RIVAL = "shiftjax", "timm, uint8"


def synthesise(folder: Path, count: int = 256) -> None:
    """Writes JPEGs of ImageNet's usual sizes and about its 110 kB, with detail at all scales."""
    rng = np.random.default_rng(0)
    for index in range(count):
        size = [(500, 375), (500, 333), (375, 500), (500, 400)][index % 4]
        layers = [
            Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)).resize(size)
            for n in (4, 16, 64, 256)
        ]
        pixels = np.average(np.array(layers), axis=0, weights=(4, 3, 2, 1)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=93, subsampling=0)


def our_batches(paths: list[str], workers: int) -> Any:
    # Imported here, as timm is below, because each worker imports this file again.
    from shiftjax.data.augment import on_host
    from shiftjax.data.classification.batches import augmented_batches
    from shiftjax.data.source import Source
    from shiftjax.preprocessing import Preprocessing

    repeated = itertools.islice(itertools.cycle(paths), max(len(paths), LENGTH))
    records = [{"image": path, "label": i % CLASSES} for i, path in enumerate(repeated)]
    return augmented_batches(
        Source(records, tuple(map(str, range(CLASSES))), 3),
        Preprocessing(image_size=SIDE, enlarge=True, mean=MEAN, std=STD),
        on_host.Augmentation(flip=True, crop_area=(0.08, 1.0), rand_augment=9),
        batch_size=BATCH,
        seed=0,
        steps=range(ENDLESS),
        workers=workers,
    )


class TimmPhotos:
    """Reads as timm's `ImageDataset` does, and is long enough that no epoch ends."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self.transform: Any = None

    def __len__(self) -> int:
        return max(len(self.paths), LENGTH)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with Image.open(self.paths[index % len(self.paths)]) as image:
            return self.transform(image.convert("RGB")), index % CLASSES


def timm_batches(paths: list[str], workers: int, *, uint8: bool) -> Iterator[Any]:
    import timm.data
    import torch

    torch.set_num_threads(1)  # idle threads would spin on timm's account
    batches = timm.data.create_loader(
        TimmPhotos(paths),
        (3, SIDE, SIDE),
        BATCH,
        is_training=True,
        use_prefetcher=uint8,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
        num_workers=workers,
        persistent_workers=False,
        device=torch.device("cpu"),
    )
    mixup = timm.data.Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=CLASSES)
    while True:  # `batches.loader` is the host's part of the uint8 path
        yield from batches.loader if uint8 else itertools.starmap(mixup, batches)


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family())


def settle() -> float:
    """Waits until the workers have filled their buffers, and returns the CPU time used so far."""
    before, now = -1.0, cpu_seconds()
    while now - before > 0.025:
        time.sleep(0.25)
        before, now = now, cpu_seconds()
    return now


def take(batches: Iterator[Any], count: int) -> None:
    for _ in range(count):
        next(batches)


def compare_speed(paths: list[str], workers: int, rounds: int, steps: int) -> bool:
    contenders = {}
    if importlib.util.find_spec("timm"):  # first, so that torch forks before there are threads
        contenders[RIVAL] = timm_batches(paths, workers, uint8=True)
        contenders["timm, all on the CPU"] = timm_batches(paths, workers, uint8=False)
    else:
        print("timm is not installed, so there is nothing to compare with.")
    contenders[OURS] = our_batches(paths, workers)
    for batches in contenders.values():
        take(batches, 4)

    # A round starts and ends with full buffers, so it pays for exactly the images that it takes.
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    start = settle()
    for _, (name, batches) in itertools.product(range(rounds), contenders.items()):
        take(batches, steps)
        stop = settle()
        rates[name].append(steps * BATCH / (stop - start))
        start = stop
    print(f"Images per CPU second, median (range) of {rounds} rounds of {steps * BATCH}:")
    for name, values in rates.items():
        print(f"  {name:22}{summary(values, '.0f')}")
    if RIVAL not in rates:
        return True
    ratios = [ours / theirs for ours, theirs in zip(rates[OURS], rates[RIVAL], strict=True)]
    print(f"  {'ours / timm, uint8':22}{summary(ratios, '.2f')}")
    return statistics.median(ratios) >= 1


def summary(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def watch_memory(paths: list[str], workers: int, steps: int) -> bool:
    print("Memory of the parent and its workers (proportional set size):")
    sizes, stretch = [], max(steps // 10, 1)
    with contextlib.closing(our_batches(paths, workers)) as batches:
        for part in range(1, 11):
            take(batches, stretch)
            settle()
            # Pieces that wait in a queue are in shared memory that no process has mapped.
            shared = sum(file.stat().st_size for file in Path("/dev/shm").glob("psm_*")) / 2**20
            sizes.append(sum(process.memory_full_info().pss for process in family()) / 2**20)
            images = part * stretch * BATCH
            print(f"  {images:7} images {sizes[-1]:6.0f} MiB, and {shared:.0f} MiB shared")
    growth = statistics.median(sizes[-3:]) / statistics.median(sizes[1:4]) - 1
    print(f"  growth after the warm-up: {growth:+.1%}")
    return growth < 0.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, help="holds JPEGs, at any depth")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=21, help="of the comparison; 0 skips it")
    parser.add_argument("--steps", type=int, default=5, help="in each round")
    parser.add_argument("--memory-steps", type=int, default=300, help="0 skips the long run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        if not options.folder:
            synthesise(folder)
        files = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        if not files:
            parser.error(f"{folder} holds no JPEGs.")
        kilobytes = statistics.mean(file.stat().st_size for file in files) / 1000
        print(f"{len(files)} photos of {kilobytes:.0f} kB on average, {options.workers} workers")
        paths, workers = list(map(str, files)), options.workers
        fast = not options.rounds or compare_speed(paths, workers, options.rounds, options.steps)
        flat = not options.memory_steps or watch_memory(paths, workers, options.memory_steps)
    if not (fast and flat):
        sys.exit("Memory grows." if fast else "Slower than timm.")


if __name__ == "__main__":
    main()
