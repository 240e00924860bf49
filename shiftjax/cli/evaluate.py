"""`shiftjax evaluate`."""

import argparse
import ast
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from shiftjax.cli.model_flags import SourceParser, open_with_options, refuse_new_head
from shiftjax.errors import UsageError, check_integer
from shiftjax.evaluation.audit.result import output_paths
from shiftjax.evaluation.measures import SHIFTS
from shiftjax.tasks import task_named
from shiftjax.tasks.config_types import COLOURS
from shiftjax.weights import runs


def run(arguments: Sequence[str]) -> None:
    parser = _parser()
    flags, options = parser.parse_with_options(arguments)
    refuse_new_head(options)
    if flags.examples is not None:
        check_integer("--examples", flags.examples)
    original, saved = open_with_options(flags.source, options)
    task, config = task_named(saved.description.task), runs.read_config(flags.source)
    parser.flags_for(task, flags)
    if flags.data is None and not config:
        raise UsageError(f"{flags.source} is not a run, so give --data=FOLDER_OR_NAME.")
    paths = output_paths(flags.output, flags.overwrite)  # before the wait

    audit = task.load("audit")(saved, original, config, flags)
    asked = {"source": flags.source, "given_options": options}
    audit = dataclasses.replace(audit, circumstances={**asked, **audit.circumstances})
    print(audit, flush=True)
    audit.save(flags.output, overwrite=flags.overwrite)
    print(f"Wrote {paths[0]} and {paths[1]}")


def _colours(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        if COLOURS.accepts(colours := ast.literal_eval(text)):
            return colours
    raise argparse.ArgumentTypeError(f"expected {COLOURS.expected}")


def _parser() -> SourceParser:
    parser = SourceParser(
        "evaluate",
        "[--data=FOLDER_OR_NAME] [--output=DIR] [--compare]",
        "Measures how a model responds to shifts, and writes audit.json and report.html.",
    )
    parser.add_argument(
        "--compare",
        action="store_true",
        help="put the framed or adaptive model beside its plain form, on the same views",
    )
    parser.add_argument("--output", metavar="DIR", default="audit", help="default: %(default)s")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    parser.add_argument("--cases", metavar="N", type=int, default=12, help="images in the report")
    parser.add_argument("--batch_size", metavar="N", type=int, default=32, help="default: 32")
    data = parser.add_argument_group("data")
    data.add_argument("--data", metavar="FOLDER_OR_NAME", help="default: a run's evaluation data")
    data.add_argument("--split", help="default: test or val, or else the whole folder")
    data.add_argument("--data_dir", metavar="DIR", help="where TFDS sets lie")
    data.add_argument("--examples", metavar="N", type=int, help="take only N, evenly spaced")
    data.add_argument("--no-labels", action="store_true", help="leave classes and masks unread")
    data.add_argument("--skip_unreadable", action="store_true", help="leave out damaged images")
    data.add_argument("--ignore_label", metavar="N", type=int, help="in masks, not to be counted")
    data.add_argument("--first_label", metavar="N", type=int, help="that of class 0")
    data.add_argument("--colours", metavar="LIST", type=_colours, help="of the classes in masks")
    data.add_argument(
        "--index_is_label", action="store_true", default=None, help="whatever a palette's colours"
    )
    data.add_argument("--images", metavar="PATTERN", help="such as 'photos/{split}/*.jpg'")
    data.add_argument("--masks", metavar="PATTERN", help="such as 'truth/{split}/*.png'")
    data.add_argument(
        "--mask_orientation",
        choices=["upright", "stored"],
        help="what masks were drawn on, where an EXIF tag turns a photo",
    )
    data.add_argument("--label_column", metavar="NAME", help="the heading of a CSV file's labels")
    data.add_argument("--split_column", metavar="NAME", help="that of its splits, or ignore")
    data.add_argument("--encoding", metavar="NAME", help="of text files (default: UTF-8)")
    shifts = parser.add_argument_group("shifts of images, in pixels of the model's input")
    shifts.add_argument(
        "--shifts",
        choices=list(SHIFTS),
        default="whole",
        help="real shifts by whole pixels (the default), with noise of 2/255, by half pixels, or "
        "by half pixels and through JPEG",
    )
    shifts.add_argument("--max_shift", metavar="N", type=int, help="the range of random shifts")
    shifts.add_argument(
        "--worst_shift", metavar="N", type=int, help="the range searched in full (default: up to 3)"
    )
    shifts.add_argument("--seed", metavar="N", type=int, help="default: a run's own, or 0")
    shifts.add_argument(
        "--crop_fraction", metavar="F", type=float, help="below 1, a shift shows more of a photo"
    )
    parser.add_fields()
    return parser
