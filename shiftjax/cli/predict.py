"""`shiftjax predict`."""

import json
from collections.abc import Sequence

from tqdm.auto import tqdm

from shiftjax import limits
from shiftjax.cli.model_flags import SourceParser, open_with_options, refuse_new_head
from shiftjax.errors import check_integer
from shiftjax.tasks import task_named


def run(arguments: Sequence[str]) -> None:
    parser = _parser()
    flags, options = parser.parse_with_options(arguments)
    check_integer("--top", flags.top)
    check_integer("--batch_size", flags.batch_size, maximum=limits.BATCH)
    refuse_new_head(options)
    _, saved = open_with_options(flags.source, options)
    task = task_named(saved.description.task)
    own = parser.flags_for(task, flags)
    answers = task.load("predict")(saved, flags.inputs, batch_size=flags.batch_size, **own)

    if flags.json:
        print(json.dumps(list(answers), indent=2))
        return
    for answer in answers:
        tqdm.write("\n".join(task.as_lines(answer)))


def _parser() -> SourceParser:
    parser = SourceParser(
        "predict",
        "INPUT... [--top=N] [--json] [--output=DIR] [--steps=N]",
        "Prints the likeliest classes of each image. A segmenter writes a mask and an overlay, "
        "and a model of fields writes its forecast and a film of it.",
    )
    parser.add_images()
    parser.add_argument("--top", metavar="N", type=int, default=5, help="classes (default: 5)")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    parser.add_argument("--output", metavar="DIR", help="where to write (default: predictions)")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    fields = parser.add_fields()
    fields.add_argument(
        "--start", metavar="N", type=int, help="the frame to start from (default: -1, the last)"
    )
    dense = parser.add_argument_group("for a segmenter")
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
