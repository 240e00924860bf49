"""`shiftjax predict`."""

import argparse
import io
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm.auto import tqdm

from shiftjax.cli.model_flags import SourceParser, open_with_options, refuse_new_head
from shiftjax.errors import UsageError, check_integer
from shiftjax.inference.inputs import ImageFiles
from shiftjax.tasks import TASKS, Task, task_named
from shiftjax.weights.description import Saved


def run(arguments: Sequence[str]) -> None:
    flags, options = _parser().parse_with_options(arguments)
    check_integer("--top", flags.top)
    check_integer("--batch_size", flags.batch_size)
    refuse_new_head(options)
    _, saved = open_with_options(flags.source, options)
    task = task_named(saved.description.task)
    answers = _answers(saved, task, flags)

    if flags.json:
        print(json.dumps(list(answers), indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may be outside its encoding
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for answer in answers:
        tqdm.write("\n".join(task.as_lines(answer)))


def _parser() -> SourceParser:
    parser = SourceParser(
        "predict",
        "IMAGE... [--top=N] [--json] [--output=DIR]",
        "Prints the likeliest classes of each image. A segmenter writes a mask and an overlay.",
    )
    parser.add_images()
    parser.add_argument("--top", metavar="N", type=int, default=5, help="classes (default: 5)")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    dense = parser.add_argument_group("for a segmenter")
    dense.add_argument("--output", metavar="DIR", help="where to write (default: predictions)")
    dense.add_argument("--overwrite", action="store_true", help="replace files that exist")
    dense.add_argument("--tile", metavar="N", help="a side, or HEIGHT,WIDTH (default: as saved)")
    dense.add_argument(
        "--overlap",
        metavar="X",
        type=float,
        help="of neighbouring tiles: a share below 1, or whole pixels (default: a third)",
    )
    dense.add_argument(
        "--whole", action="store_true", help="neither scale nor tile: compiles for each image size"
    )
    return parser


def _answers(saved: Saved, task: Task, flags: argparse.Namespace) -> Iterable[dict[str, Any]]:
    values = vars(flags)
    for owner in TASKS.values():
        for name in set(owner.predict_flags) - set(task.predict_flags):
            if values[name] is not None and values[name] is not False:
                raise UsageError(
                    f"--{name} is for {owner.name}, and this model is for {task.name}."
                )
    images = ImageFiles(flags.images, skip_unreadable=flags.skip_unreadable)
    own = {name: values[name] for name in task.predict_flags}
    return task.load("predict")(saved, images, count=flags.top, batch_size=flags.batch_size, **own)
