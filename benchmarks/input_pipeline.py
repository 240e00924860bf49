"""The host's part of the trainer's input pipeline: its speed beside timm's, and its memory.

    python -m benchmarks.input_pipeline [--json] [--cifar FOLDER] [--imagenet FOLDER] [--count]

A folder holds train/CLASS and a test or validation split. Without one, photos are made up. Speed
is images per CPU second of this process and its workers together, so other load matters little.
timm's loader has the same crop, flip and RandAugment, and leaves normalising, erasing and mixing
to the device. Neither pays for the transfer. The benchmark needs Linux.

--count instead counts the devices' part on an H100, as `python -m benchmarks.models gpu` does.
"""

import argparse
import contextlib
import dataclasses
import functools
import importlib.util
import itertools
import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import psutil
from PIL import Image

from benchmarks import photos, programs, traffic
from shiftjax.data.pipeline import machine
from shiftjax.tasks.experiment import Experiment
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment

SIDE, BATCH = 224, 128
ENDLESS = 10**6  # steps


class Repeated(Sequence[Any]):
    """Records over and over, as a larger set that takes no room."""

    def __init__(self, records: Sequence[Any], length: int) -> None:
        self._records, self._length = records, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._records[range(self._length)[index] % len(self._records)]


def experiment_of(recipe: str, folder: Path, workers: int) -> Experiment:
    """CIFAR's as it stands. ImageNet's has workers, and ten times the photos that can be kept."""
    changes = {"data.name": folder, "batch_size": BATCH, "data.eval_split": "test"}
    if recipe == "cifar":
        return create_experiment(load_config(recipe, changes))
    experiment = create_experiment(load_config(recipe, changes | {"data.workers": workers}))
    source = experiment.train_source
    sizes = [experiment.preprocessing.read(source.records[i]["image"]).size for i in range(10)]
    length = 10 * machine.memory() // (3 * min(map(math.prod, sizes)))
    records = Repeated(source.records, max(length, len(source.records)))
    return dataclasses.replace(
        experiment, train_source=dataclasses.replace(source, records=records)
    )


def our_batches(experiment: Experiment) -> Any:
    return experiment.training_batches(range(ENDLESS))


class TimmPhotos:
    """Reads as timm's `ImageDataset` does, and is long enough that no epoch ends."""

    def __init__(self, records: Sequence[Any]) -> None:
        self.records = Repeated(records, ENDLESS)
        self.transform: Any = None

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with Image.open((record := self.records[index])["image"]) as image:
            return self.transform(image.convert("RGB")), record["label"]


def timm_batches(records: Sequence[Any], workers: int) -> Iterator[Any]:
    import timm.data
    import torch

    torch.set_num_threads(1)  # idle threads would spin on timm's account
    batches = timm.data.create_loader(
        TimmPhotos(records),
        (3, SIDE, SIDE),
        BATCH,
        is_training=True,
        use_prefetcher=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        num_workers=workers,
        persistent_workers=False,
        device=torch.device("cpu"),
    )
    for images, labels in batches.loader:  # the host's part
        yield {"image": images, "label": labels}


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def settle() -> float:
    """Waits until the workers have filled their buffers, and returns the CPU time used so far."""
    before, now = -2.0, -1.0
    while now - before > 0.025:
        time.sleep(0.25)
        before, now = now, sum(sum(process.cpu_times()[:2]) for process in family())
    return now


def take(batches: Iterator[Any], count: int) -> None:
    for _ in range(count):
        next(batches)


def rate(batches: Iterator[Any], steps: int) -> float:
    """Starts and ends with full buffers, so that it pays for exactly the images that it takes."""
    start = settle()
    take(batches, steps)
    return steps * BATCH / (settle() - start)


def speed(experiment: Experiment, is_small: bool, flags: argparse.Namespace) -> dict[str, Any]:
    records, steps = experiment.train_source.records, {"timm": flags.steps, "ours": flags.steps}
    with contextlib.ExitStack() as stack:
        loaders = {"ours": our_batches(experiment)}
        if importlib.util.find_spec("timm"):
            loaders = {"timm": timm_batches(records, flags.workers), **loaders}
        found: dict[str, dict[str, Any]] = {}
        for name, batches in loaders.items():
            first = next(stack.enter_context(contextlib.closing(batches)))
            found[name] = {"bytes_per_image": sum(x.nbytes for x in first.values()) // BATCH}
        if is_small:
            found["ours"]["first_epoch"] = round(rate(loaders["ours"], len(records) // BATCH))
            steps["ours"] *= 20  # or a round would be too short for the clock
        rates: dict[str, list[float]] = {name: [] for name in loaders}
        for _, name in itertools.product(range(flags.rounds), loaders):
            rates[name].append(rate(loaders[name], steps[name]))
    for name, own in rates.items():
        found[name] = {"images_per_cpu_second": round(statistics.median(own)), **found[name]}
    if "timm" in rates:
        ratios = sorted(x / y for x, y in zip(rates["ours"], rates["timm"], strict=True))
        found["ours"]["over_timm"] = round(statistics.median(ratios), 2)
        found["ours"]["over_timm_range"] = [round(ratios[0], 2), round(ratios[-1], 2)]
    return found.pop("ours") | found


def memory(experiment: Experiment, steps: int) -> dict[str, Any]:
    """The proportional set size of this process and its workers, after each tenth of the steps."""
    sizes = []
    with contextlib.closing(our_batches(experiment)) as batches:
        for _ in range(10):
            take(batches, max(steps // 10, 1))
            settle()
            sizes.append(sum(process.memory_full_info().pss for process in family()) // 2**20)
    growth = statistics.median(sizes[-3:]) / statistics.median(sizes[1:4]) - 1
    return {
        "images": len(experiment.train_source.records),
        "mib": sizes,
        "growth": round(growth, 3),
    }


@functools.cache
def step_bytes() -> int:
    work = programs.Work("swin_t", (SIDE, SIDE), BATCH, "bfloat16")
    return programs.counted(programs.train_step(work), work.dtype).bytes


def counted(experiment: Experiment) -> dict[str, Any]:
    """What the augmentation moves, and its share of what the rest of Swin-T's train step does."""
    own = traffic.count(experiment.augment, jax.random.key(0), experiment.batch_shapes())
    share = round(own.bytes / step_bytes(), 4)
    return {"kernels": len(own.kernels), "counted_gb": round(own.bytes / 1e9, 2), "share": share}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--cifar", type=Path, metavar="FOLDER")
    parser.add_argument("--imagenet", type=Path, metavar="FOLDER")
    parser.add_argument("--workers", type=int, default=2, help="for ImageNet's recipe, and timm")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=4, help="in each round")
    parser.add_argument("--memory-steps", type=int, default=100, help="0 skips the long run")
    parser.add_argument("--count", action="store_true", help="needs JAX's CUDA plugin")
    flags, found = parser.parse_args(arguments), {}
    if flags.count:  # or the plugin would look for a driver
        jax.config.update("jax_platforms", "cpu")
        flags.memory_steps = 0
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in ("cifar", "imagenet"):
            folder = getattr(flags, recipe) or photos.synthesise(recipe, Path(scratch, recipe))
            experiment = experiment_of(recipe, folder, flags.workers)
            is_small = recipe == "cifar"
            found[recipe] = (
                counted(experiment) if flags.count else speed(experiment, is_small, flags)
            )
        if flags.memory_steps:
            found["imagenet"]["memory"] = memory(experiment, flags.memory_steps)
    lines = (f"{recipe} {key}: {x}" for recipe, own in found.items() for key, x in own.items())
    print(json.dumps(found, indent=1) if flags.json else "\n".join(lines))
    if flags.memory_steps and found["imagenet"]["memory"]["growth"] > 0.03:
        sys.exit("Memory grows.")


if __name__ == "__main__":
    main()
