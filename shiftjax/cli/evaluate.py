"""`shiftjax evaluate`."""

import argparse
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from shiftjax.cli.model_flags import SourceParser, open_with_options, refuse_new_head
from shiftjax.data.segmentation.labels import Labelling
from shiftjax.errors import UsageError, check_integer, settings_spelled
from shiftjax.evaluation.audit.of_saved import audit_saved
from shiftjax.evaluation.audit.plan import Data
from shiftjax.evaluation.audit.result import output_paths
from shiftjax.evaluation.measures import SHIFTS, Settings
from shiftjax.evaluation.sides import baseline_of
from shiftjax.preprocessing import Preprocessing
from shiftjax.weights import runs
from shiftjax.weights.description import Saved

# The flags behind the settings that errors in the data name. The last ones only a run can give.
_SPELLINGS = {
    **{name: f"--{name}" for name in ("data_dir", "ignore_label", "skip_unreadable")},
    **dict.fromkeys(("splits", "eval_split"), "--split"),
    **{name: f"the run's data.{name}" for name in ("class_names", "colours")},
    "num_classes": "the model's num_classes",
}


@settings_spelled(_SPELLINGS)
def run(arguments: Sequence[str]) -> None:
    flags, options = _parser().parse_with_options(arguments)
    refuse_new_head(options)
    if flags.examples is not None:
        check_integer("--examples", flags.examples)
    original, saved = open_with_options(flags.source, options)
    config = runs.read_config(flags.source)
    settings = Settings.for_size(
        saved.description.metadata.preprocessing.trained_size,
        max_shift=_first(flags.max_shift, config.get("evaluation.max_shift")),
        worst_shift=flags.worst_shift,
        batch_size=flags.batch_size,
        seed=_first(flags.seed, config.get("seed"), 0),
        cases=flags.cases,
        shifts=flags.shifts,
    )
    if flags.crop_fraction is not None:
        saved = _with_crop(saved, crop_fraction=flags.crop_fraction)
        _check_room(saved)
    elif flags.compare:
        saved = _with_room(saved, settings.reach)
    baseline = baseline_of(saved, original.description) if flags.compare else None
    data = _data(flags, config, saved)
    paths = output_paths(flags.output, flags.overwrite)  # before the wait

    audit = audit_saved(saved, data, settings, baseline)
    asked = {"source": flags.source, "given_options": options}
    audit = dataclasses.replace(audit, circumstances={**asked, **audit.circumstances})
    print(audit, flush=True)
    audit.save(flags.output, overwrite=flags.overwrite)
    print(f"Wrote {paths[0]} and {paths[1]}")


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
    data.add_argument("--ignore_label", metavar="N", type=int, help="in masks (default: 255)")
    shifts = parser.add_argument_group("shifts, in pixels of the model's input")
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
    return parser


def _data(flags: argparse.Namespace, config: Mapping[str, Any], saved: Saved) -> Data:
    """A run's own data, unless the flags name other."""
    name, split = flags.data, flags.split
    if name is None:
        if not config:
            raise UsageError(f"{flags.source} is not a run, so give --data=FOLDER_OR_NAME.")
        name, split = config["data.name"], split or config["data.eval_split"]
    data_dir = _first(flags.data_dir, None if flags.data else config.get("data.data_dir"))
    labelling = Labelling(
        config.get("data.class_names"),
        saved.description.options["num_classes"],
        _first(flags.ignore_label, config.get("data.ignore_label", 255)),
        config.get("data.colours"),
    )
    skips = flags.skip_unreadable or (not flags.data and config.get("data.skip_unreadable", False))
    return Data(name, split, data_dir, flags.examples, not flags.no_labels, skips, labelling)


def _with_room(saved: Saved, reach: int) -> Saved:
    """Scales photos so that no shift of a crop frame's view brings in the background."""
    usual = saved.description.metadata.preprocessing
    if not (isinstance(usual, Preprocessing) and usual.framed):
        return saved
    fraction = min(usual.crop_fraction, usual.image_size / (usual.side + 2 * reach))
    return _with_crop(saved, crop_fraction=fraction, enlarge=True)


def _check_room(saved: Saved) -> None:
    """Raises for a fraction that the crop frame would overrule."""
    given = saved.description.metadata.preprocessing
    if isinstance(given, Preprocessing) and given.framed:
        most = given.image_size / given.side
        if given.crop_fraction > most:
            raise UsageError(
                f"The crop frame needs a margin, so --crop_fraction can be at most "
                f"{math.floor(1000 * most) / 1000}, got {given.crop_fraction}."
            )


def _with_crop(saved: Saved, **changes: Any) -> Saved:
    metadata = saved.description.metadata
    if not isinstance(metadata.preprocessing, Preprocessing):
        raise UsageError("--crop_fraction is only for classifiers.")
    cropping = dataclasses.replace(metadata.preprocessing, **changes)
    metadata = dataclasses.replace(metadata, preprocessing=cropping)
    return saved._replace(description=dataclasses.replace(saved.description, metadata=metadata))


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
