"""`shiftjax predict`."""

import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from shiftjax.cli.sources import SourceParser, refuse_new_head
from shiftjax.errors import UsageError, check_integer
from shiftjax.evaluation.painting import write_masks
from shiftjax.evaluation.prediction import top_classes
from shiftjax.weights.adapting import adapt
from shiftjax.weights.loading import open_saved


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser(
        "predict",
        "IMAGE... [--top=N] [--json] [--output=DIR]",
        "Prints the likeliest classes of each image. A segmenter writes a mask and an overlay.",
    )
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="a file that Pillow reads")
    parser.add_argument("--top", metavar="N", type=int, default=5, help="classes (default: 5)")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    dense = parser.add_argument_group("for a segmenter")
    dense.add_argument("--output", metavar="DIR", help="where to write (default: predictions)")
    dense.add_argument("--overwrite", action="store_true", help="replace files that exist")
    dense.add_argument(
        "--whole", action="store_true", help="neither scale nor tile: compiles for each image size"
    )
    flags, options = parser.parse_with_options(arguments)
    check_integer("--top", flags.top)
    refuse_new_head(options)

    saved = adapt(open_saved(flags.source), options)
    if saved.description.task == "segmentation":
        folder = Path(flags.output or "predictions").expanduser()
        settings = {"count": flags.top, "whole": flags.whole, "overwrite": flags.overwrite}
        answers = write_masks(saved, flags.images, folder, **settings)
    elif flags.output or flags.overwrite or flags.whole:
        raise UsageError("--output, --overwrite and --whole are for segmenters, not classifiers.")
    else:
        answers = top_classes(saved, flags.images, flags.top)

    if flags.json:
        print(json.dumps(list(answers), indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may be outside its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    for answer in answers:
        written = f" -> {answer['mask']}, {answer['overlay']}" if "mask" in answer else ""
        print(answer["image"] + written)
        for guess in answer["classes"]:
            print(
                f"  {guess['share' if written else 'probability']:6.1%}  {guess['name']}",
                flush=True,
            )
