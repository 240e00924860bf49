"""Times each family, baseline against adaptive, on the device that is present.

    python -m benchmarks.models [SECTION ...] [--models swin_t ...]

Each figure is a median with its quartiles, and each ratio is taken round by round. Where timm or
transformers is installed, its baselines take their turns in the same rounds.
"""

import argparse
import itertools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

import shiftjax
from benchmarks import programs, references, traffic
from benchmarks.programs import Work, compiled
from benchmarks.timing import Contender, interleave, summary
from shiftjax.frames.table import FRAMES
from shiftjax.layers.policy import SWITCHES
from shiftjax.ops.crops import view_side

SIDES = {**programs.SIDES, "swin_t_upernet": 256}
DTYPES = ("float32", "bfloat16")
CEILING = "matrix product"
# The names of the modules and the functions that make up each part of a model.
_PARTS = {
    "anchor": "_origin",
    "scores": "respond|norms_by_taps|grid",
    "tokenizer": "tokenizer",
    "merging": "merging|skip|max_pool",
    "norms": r"(\w+_)?norm",
    "pooling": r"\w+_pooling",
    "positions": "positions",
    "attention": "attention",
    "mlp": "mlp",
}


def adaptive(work: Work) -> Work:
    return work._replace(name=f"a_{work.name}")


def inference(work: Work, options: argparse.Namespace) -> None:
    _race(work, programs.inference, options)


def training(work: Work, options: argparse.Namespace) -> None:
    _race(work, programs.train_step, options)


def modules(work: Work, options: argparse.Namespace) -> None:
    """What each part of the method costs when it alone is added to the circular baseline."""
    alone = {"circular": {}, **{name: {name: True} for name in (*SWITCHES, "anchor")}}
    contenders = {"open": compiled(programs.inference(work))}
    for name, switch in alone.items():
        contenders[name] = compiled(programs.inference(work, boundary="circular", **switch))
    _print_table(contenders, "circular", work, options.rounds)


def frames(work: Work, options: argparse.Namespace) -> None:
    """What a frame with one view costs. The crop frame gets the view whose crop has this size."""
    view = work._replace(size=(view_side(work.size[0]), view_side(work.size[1])))
    contenders = {"no frame": compiled(programs.inference(work))}
    for name in FRAMES:
        contenders[name] = compiled(
            programs.inference(view if name == "crop" else work, frame=name)
        )
    _print_table(contenders, "no frame", work, options.rounds)


def scaling(work: Work, options: argparse.Namespace) -> None:
    """The adaptive model at its usual size, and at ten times the pixels."""
    small = adaptive(work)
    large = small._replace(size=(2 * work.size[0], 5 * work.size[1]))
    contenders = {"{}×{}".format(*x.size): compiled(programs.inference(x)) for x in (small, large)}
    _print_table(contenders, next(iter(contenders)), small, options.rounds)


def tpu(work: Work, _: argparse.Namespace) -> None:
    """The compiler's counts for the train step on one v5e chip. It needs the extra `tpu`."""
    from shiftjax.training.dry_run import slice_named

    chip, counts = slice_named("v5e-4")[0][0], []
    for case in (work, adaptive(work)):
        step = programs.compiled_for(chip, programs.train_step(case))
        cost: Any = step.cost_analysis()
        counts.append(np.array([cost["flops"], cost["bytes accessed"], programs.peak_bytes(step)]))
        units = "GFLOP", "GB accessed", "GB peak"
        figures = zip(counts[-1] / 1e9, units, counts[-1] / counts[0], strict=True)
        line = ", ".join(f"{count:.1f} {unit} (×{ratio:.3f})" for count, unit, ratio in figures)
        loops = (step.as_text() or "").count(" while(")
        print(f"  {case.name:24}{line}, {loops} while loops", flush=True)


def gpu(work: Work, options: argparse.Namespace) -> None:
    """The kernels of an H100 and the bytes that they move. It needs the CUDA plugin, but no GPU."""
    for title, program in [("Inference", programs.inference), ("Train step", programs.train_step)]:
        fixed, moving = (
            programs.counted(program(case, criterion=options.criterion), work.dtype)
            for case in (work, adaptive(work))
        )
        print(f"  {title + ', counted':28}{work.name:>22}{adaptive(work).name:>22}{'Added':>11}")
        first, second = fixed.by(_module), moving.by(_module)
        for name in sorted({*first, *second}):
            _print_counts(name, *(x.get(name, traffic.Traffic(())) for x in (first, second)))
        _print_counts(f"All (×{moving.bytes / fixed.bytes:.3f})", fixed, moving)


def promises(work: Work, _: argparse.Namespace) -> None:
    """Counts the images whose logits keep every bit under a roll. The baseline is the control."""
    for dtype, case in itertools.product(DTYPES, (work, adaptive(work))):
        model, variables = programs.build(case._replace(dtype=dtype))
        apply, images, shift = jax.jit(model.apply), case.images()[:4], (5, -3)
        before, after = (apply(variables, x) for x in (images, np.roll(images, shift, (1, 2))))
        expected = np.roll(before, shift, (1, 2)) if case.is_dense else before
        kept = sum(map(np.array_equal, expected, after))
        print(f"  {case.name:24}{dtype:10}{kept} of {len(images)} keep every bit")
        if case is work and kept == len(images):
            raise SystemExit("The baseline keeps every bit too, so the check shows nothing.")
        if case is not work and kept < len(images):
            raise SystemExit("The promise is broken.")


SECTIONS = {
    x.__name__: x for x in (inference, training, modules, frames, scaling, gpu, tpu, promises)
}


def _module(source: str) -> str:
    """The innermost part of a model that a kernel came from, whatever its stage and block."""
    names = re.findall(r"[a-z]+(?:_[a-z]+)*|_[a-z_]+", source)
    found = (
        part for name in reversed(names) for part, x in _PARTS.items() if re.fullmatch(x, name)
    )
    return next(found, "other")


def _print_counts(name: str, fixed: traffic.Traffic, moving: traffic.Traffic) -> None:
    cells = "".join(f"{len(x.kernels):5} kernels{x.bytes / 1e9:6.2f} GB" for x in (fixed, moving))
    print(f"    {name:26}{cells}{(moving.bytes - fixed.bytes) / 1e9:+8.2f} GB", flush=True)


def _race(
    work: Work, program: Callable[..., programs.Program], options: argparse.Namespace
) -> None:
    contenders = {x.name: compiled(program(x)) for x in (work, adaptive(work))}
    train = program is programs.train_step
    contenders |= references.contenders(work, train=train, with_compile=options.torch_compile)
    _print_table(contenders, work.name, work, options.rounds, rival=adaptive(work).name)


def _print_table(
    contenders: Mapping[str, Contender], first: str, work: Work, rounds: int, rival: str = ""
) -> None:
    """Gives ratios to the `first` contender, and the `rival`'s throughput over PyTorch's."""
    product = compiled(programs.matrix_product(work.dtype))
    seconds = interleave({**contenders, CEILING: product}, rounds)
    ceiling = product.flops / seconds[CEILING]
    heading = f"  {'':24}{'Images/s':30}{'Time ratio':26}{'Compile':>8}"
    print(f"{heading}{'Peak MiB':>16}{'Temporary MiB':>16}{'Ceiling':>9}")
    base = contenders[first]
    for name, x in contenders.items():
        line = f"  {name:24}{summary(work.batch / seconds[name], '.1f'):30}"
        line += f"{summary(seconds[name] / seconds[first], '.3f'):26}"
        line += f"{x.compile_seconds:6.0f} s" if x.compile_seconds else " " * 8
        if x.memory and base.memory:
            for ours, theirs in zip(x.memory, base.memory, strict=True):
                line += f"{ours / 2**20:9.0f} ×{ours / theirs:5.2f}"
            line += f"{np.median(x.flops / seconds[name] / ceiling):9.0%}"
        else:
            line += f"  {rival} is {summary(seconds[name] / seconds[rival], '.2f')} times as fast"
        print(line)
    print(f"  The ceiling, a large {CEILING}: {summary(ceiling / 1e9, '.0f')} GFLOP/s", flush=True)


def _plan(options: argparse.Namespace) -> list[tuple[str, str]]:
    """Pairs of a section and a model. By default `modules`, which is slow, takes one model."""
    if options.sections:
        return list(itertools.product(options.sections, options.models))
    sections = ["inference", "training", *([] if jax.default_backend() == "cpu" else ["promises"])]
    return [*itertools.product(sections, options.models), ("modules", next(iter(options.models)))]


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    baselines = [x for x in shiftjax.list_models() if f"a_{x}" in shiftjax.list_models()]
    parser.add_argument("--models", nargs="+", choices=baselines, default=SIDES, metavar="BASELINE")
    parser.add_argument("--batch", type=int, help="8 on CPU, 128 on a GPU, 64 on a TPU")
    parser.add_argument("--dtype", choices=DTYPES, help="float32 on CPU, elsewhere bfloat16")
    parser.add_argument("--criterion", choices=("peak", "l2"), default="peak", help="for gpu")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--torch-compile", action="store_true", help="it takes minutes a model")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"Unknown section {min(unknown)!r}. Choose from: {', '.join(SECTIONS)}.")

    if set(options.sections) == {"gpu"}:  # or the CUDA plugin would look for a driver
        jax.config.update("jax_platforms", "cpu")
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}")
    for section, name in _plan(options):
        side = SIDES.get(name, 32 if "micro" in name else 224)
        backend = section if section in programs.USUAL_WORK else jax.default_backend()
        batch, dtype = programs.USUAL_WORK[backend]
        batch = 1 if section == "scaling" else batch
        work = Work(name, (side, side), options.batch or batch, options.dtype or dtype)
        print(f"\n{section}: {name}, {work.batch} × {side}×{side}, {work.dtype}", flush=True)
        try:
            SECTIONS[section](work, options)
        except traffic.CannotCountError as error:
            raise SystemExit(str(error)) from None
        jax.clear_caches()


if __name__ == "__main__":
    main()
