"""`shiftjax predict`."""

import argparse
import io
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from shiftjax.cli.model_flags import SourceParser, open_with_options, refuse_new_head
from shiftjax.errors import UsageError, check_integer
from shiftjax.inference.inputs import ImageFiles
from shiftjax.inference.labels import top_classes
from shiftjax.inference.masks import Tiles, write_masks
from shiftjax.inference.tiling import USUAL_OVERLAP
from shiftjax.ops.arrays import Pair
from shiftjax.weights.description import Saved

_FOR_SEGMENTERS = ("output", "overwrite", "whole", "tile", "overlap")


def run(arguments: Sequence[str]) -> None:
    flags, options = _parser().parse_with_options(arguments)
    check_integer("--top", flags.top)
    check_integer("--batch_size", flags.batch_size)
    refuse_new_head(options)
    _, saved = open_with_options(flags.source, options)
    answers = _answers(saved, flags)

    if flags.json:
        print(json.dumps(list(answers), indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may be outside its encoding
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    for answer in answers:
        written = f" -> {answer['mask']}, {answer['overlay']}" if "mask" in answer else ""
        radius = f" (radius {answer['radius']})" if "radius" in answer else ""
        key = "share" if written else "probability"
        guesses = (f"  {guess[key]:6.1%}  {guess['name']}" for guess in answer["classes"])
        tqdm.write("\n".join([answer["image"] + written + radius, *guesses]))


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


def _answers(saved: Saved, flags: argparse.Namespace) -> Iterator[dict[str, Any]]:
    is_dense = saved.description.task == "segmentation"
    given = [
        x for x in _FOR_SEGMENTERS if vars(flags)[x] is not None and vars(flags)[x] is not False
    ]
    if given and not is_dense:
        raise UsageError(f"--{given[0]} is for segmenters, not classifiers.")
    tiles = _tiles(saved, flags) if is_dense else None
    images = ImageFiles(flags.images, skip_unreadable=flags.skip_unreadable)
    if not is_dense:
        return top_classes(saved, images, count=flags.top, batch_size=flags.batch_size)
    folder = Path(flags.output or "predictions").expanduser()
    return write_masks(saved, images, folder, tiles, count=flags.top, overwrite=flags.overwrite)


def _tiles(saved: Saved, flags: argparse.Namespace) -> Tiles | None:
    description = saved.description
    if flags.whole:
        if flags.tile or flags.overlap is not None:
            raise UsageError("--whole lays no tiles. Leave out either it, or --tile and --overlap.")
        if description.frame == "crop":
            raise UsageError("--whole leaves the crop frame no margin to spend. Add --frame=none.")
        return None
    size = description.metadata.preprocessing.shape[:2] if flags.tile is None else _size(flags.tile)
    if min(size) < (stride := description.model.stride):
        raise UsageError(f"This model needs a --tile of at least {stride}, got {flags.tile}.")
    overlap = USUAL_OVERLAP if flags.overlap is None else flags.overlap
    if not 0 <= overlap < min(size) or (overlap > 1 and overlap % 1):
        raise UsageError(
            f"--overlap must be a share below 1 or whole pixels below {min(size)}, not {overlap:g}."
        )
    rows, columns = (overlap if overlap < 1 else overlap / side for side in size)
    return Tiles(size, (rows, columns), flags.batch_size)


def _size(text: str) -> Pair:
    sides = text.strip("()[] ").lower().replace("x", ",").split(",")
    if len(sides) > 2 or not all(side.strip().isdecimal() for side in sides):
        raise UsageError(f"--tile must be a side or HEIGHT,WIDTH in pixels, got {text!r}.")
    return int(sides[0]), int(sides[-1])
