"""`shiftjax predict`."""

import io
import json
import sys
from collections.abc import Sequence

from shiftjax.cli.sources import SourceParser
from shiftjax.errors import UsageError, check_integer
from shiftjax.evaluation.prediction import top_classes
from shiftjax.weights.adapting import adapt
from shiftjax.weights.loading import open_saved


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser(
        "predict", "IMAGE... [--top=N] [--json]", "Prints the likeliest classes of each image."
    )
    parser.add_argument("images", metavar="IMAGE", nargs="+", help="a file that Pillow reads")
    parser.add_argument("--top", metavar="N", type=int, default=5, help="classes (default: 5)")
    parser.add_argument("--json", action="store_true", help="print one JSON array")
    flags, options = parser.parse_with_options(arguments)
    check_integer("--top", flags.top)
    if "num_classes" in options:
        raise UsageError("--model.num_classes would replace the trained head. Leave it out.")

    answers = top_classes(adapt(open_saved(flags.source), options), flags.images, flags.top)
    if flags.json:
        print(json.dumps(list(answers), indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may be outside its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    for answer in answers:
        print(answer["image"])
        for guess in answer["classes"]:
            print(f"  {guess['probability']:6.1%}  {guess['name']}", flush=True)
