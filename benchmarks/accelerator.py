"""Checks the promises and times the models on the device that is present, within nine minutes.

    python -m benchmarks.accelerator [--output=accelerator.json] [--short]

The file is written after every measurement, and lists those that there was no time for. It needs
no data and no network. Where they are installed, timm's baselines and the trainer are timed too.
"""

import argparse
import functools
import itertools
import json
import os
import platform
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import programs, references, trainer
from benchmarks.programs import Program, Work, compiled
from benchmarks.timing import Contender, interleave
from shiftjax.layers.standard import attend
from shiftjax.ops import select_crop
from shiftjax.ops.depthwise import depthwise

SECONDS = 530

# A job compiles, which several may do at once, and returns what must then run alone.
Measurement = Callable[[], dict[str, Any]]
Job = Callable[[], Measurement]


def promise(family: str, frame: str | None, dtype: str, precision: str) -> Measurement:
    """Counts the images whose logits keep every bit. The plain baseline is the control.

    The models are micro ones, which have every op and compile quickly.
    """
    work, found = Work(f"{family}_micro", (64, 64), 16, dtype), {}
    images = work.images()
    moved, promised = np.roll(images, (5, -3), (1, 2)), np.ones(len(images), bool)
    if frame == "crop":  # a real shift by a pixel, for the views whose certificate covers that
        scenes = work._replace(size=(161, 161)).images()
        images, moved = scenes[:, :-1, :-1], scenes[:, 1:, 1:]
        promised = np.asarray(jax.jit(select_crop)(images).radius) > 0
    name = work.name if frame else f"a_{work.name}"
    for key, case, own in [("kept", work._replace(name=name), frame), ("control", work, None)]:
        model, variables = programs.build(case, frame=own)
        with jax.default_matmul_precision(precision):
            before, after = (jax.jit(model.apply)(variables, x) for x in (images, moved))
        found[key] = int(np.all(np.asarray(before == after), axis=1)[promised].sum())
    count = int(promised.sum())
    return lambda: {**found, "images": count, "holds": found["control"] < found["kept"] == count}


def race(work: Work, train: bool, rounds: int) -> Measurement:
    """The adaptive model against its baseline, and against timm's."""
    program = programs.train_step if train else programs.inference
    contenders = {
        "baseline": compiled(program(work)),
        "adaptive": compiled(program(work._replace(name=f"a_{work.name}"))),
    }

    def measure() -> dict[str, Any]:
        others = references.contenders(work, train=train, with_compile=False)
        return {"batch": work.batch, "dtype": work.dtype, **_timed(contenders | others, rounds)}

    return measure


def attention(work: Work, rounds: int) -> Measurement:
    """The value and the gradient of attention in the windows of Swin-T's first stage."""
    q = _noise(work, 64 * work.batch, 3, 49, 32)
    bias = _noise(work._replace(dtype="float32"), 1, 3, 49, 49)

    def library(q: Any, k: Any, v: Any, bias: Any) -> Any:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        return jax.nn.dot_product_attention(q, k, v, bias, scale=1.0)

    return _forms({"ours": attend, "dot_product_attention": library}, (q, q, q, bias), rounds)


def depthwise_filter(work: Work, rounds: int) -> Measurement:
    """The value and the gradient of a 3×3 filter in CvT-13's first stage."""

    def native(x: Any, kernel: Any) -> Any:
        layout, channels = ("NHWC", "HWIO", "NHWC"), x.shape[3]
        return jax.lax.conv_general_dilated(
            x, kernel[:, :, None], (1, 1), "VALID", None, None, layout, channels
        )

    inputs = _noise(work, work.batch, 58, 58, 64), _noise(work, 3, 3, 64)
    return _forms({"ours": lambda *xs: depthwise(*xs, (1, 1)), "native": native}, inputs, rounds)


def _noise(work: Work, *shape: int) -> Any:
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, np.float32), work.dtype)


def _forms(forms: Mapping[str, Any], inputs: tuple[Any, ...], rounds: int) -> Measurement:
    def step(form: Any, _: None, *inputs: Any) -> Any:
        return None, jax.value_and_grad(lambda xs: jnp.sum(form(*xs) ** 2, dtype=float))(inputs)

    steps = {name: Program(functools.partial(step, x), None, inputs) for name, x in forms.items()}
    return functools.partial(_timed, {name: compiled(x) for name, x in steps.items()}, rounds)


def _timed(contenders: Mapping[str, Contender], rounds: int) -> dict[str, Any]:
    """Each one's median time, and the quartiles of its ratio to the first, round by round."""
    seconds = interleave(contenders, rounds)
    first = next(iter(seconds.values()))
    return {
        name: {
            "seconds": float(np.median(own)),
            "ratio": np.percentile(own / first, [25, 50, 75]).round(4).tolist(),
        }
        for name, own in seconds.items()
    }


def plan(short: bool) -> dict[str, Job]:
    """Every measurement by its name, with one of each kind before the rest."""
    batch, dtype = (1, "float32") if short else programs.USUAL_WORK[jax.default_backend()]
    sides, rounds = ({"swin_micro": 32}, 1) if short else (programs.SIDES, 11)
    works = [Work(name, (side, side), batch, dtype) for name, side in sides.items()]
    families = [work.name.partition("_")[0] for work in works]
    cases = [*((x, None) for x in families), *(("swin", x) for x in ("crop", "seam", "anchor"))]
    numbers = [*itertools.product(("bfloat16", "float32"), ("default", "highest"))]
    promises = {
        f"promise/{frame or family}/{dtype}/{precision}": functools.partial(
            promise, family, frame, dtype, precision
        )
        for dtype, precision in numbers[: 1 if short else None]
        for family, frame in cases
    }
    races = {
        f"{'training' if train else 'inference'}/{work.name}": functools.partial(
            race, work, train, rounds
        )
        for train in (False, True)
        for work in works
    }
    forms = {
        f"op/{x.__name__}": functools.partial(x, works[0], rounds)
        for x in (attention, depthwise_filter)
    }
    run = functools.partial(trainer.speed, works[0], 3 if short else 400)
    runs = {f"trainer/{works[0].name}": lambda: run} if trainer.is_installed() else {}
    firsts = [*list(races)[:: len(works)], *list(promises)[: len(cases)], *forms, *runs]
    everything: dict[str, Any] = promises | races | forms | runs
    return {name: everything[name] for name in dict.fromkeys([*firsts, *races, *promises])}


def main() -> int:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("accelerator.json"))
    parser.add_argument("--short", action="store_true", help="one small case of each kind")
    flags = parser.parse_args()
    jobs, found = plan(flags.short), dict[str, Any]()
    setting = {
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
        "python": platform.python_version(),
    }

    def write() -> int:
        left = [name for name in jobs if name not in found]
        text = json.dumps({**setting, "results": found, "not_measured": left}, indent=1)
        (partial := flags.output.with_suffix(".partial")).write_text(text + "\n")
        partial.replace(flags.output)
        failed = any("error" in x or not x.get("holds", True) for x in found.values())
        return int(failed or not found)

    # A compilation cannot be interrupted, so at the limit the process ends as it stands.
    status = write()
    timer = threading.Timer(SECONDS, lambda: os._exit(status))
    timer.daemon = True
    timer.start()
    names, together = list(jobs), min(os.cpu_count() or 1, 8)
    for start in range(0, len(names), together):
        with ThreadPoolExecutor(together) as threads:
            ready = {name: threads.submit(jobs[name]) for name in names[start:][:together]}
        for name in list(ready):
            try:
                found[name] = ready.pop(name).result()()
            except Exception as error:  # the other measurements are still wanted
                found[name] = {"error": f"{type(error).__name__}: {error}"[:500]}
            print(name, json.dumps(found[name]), flush=True)
            status = write()
    return status


if __name__ == "__main__":
    sys.exit(main())
