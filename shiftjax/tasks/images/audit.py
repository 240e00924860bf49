"""`shiftjax evaluate` for a model of images."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from shiftjax.data import listing
from shiftjax.data.record import record_of
from shiftjax.data.training_files import MOSTLY
from shiftjax.errors import UsageError
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.measures import Settings
from shiftjax.evaluation.sides import baseline_of
from shiftjax.models.registry import is_source
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.base import Subject
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from shiftjax.tasks.images.of_saved import audit_saved
from shiftjax.tasks.images.plan import Data, Plan
from shiftjax.tasks.segmentation.data import sources
from shiftjax.tasks.segmentation.data.labels import SETTINGS, Labelling
from shiftjax.weights.description import Saved

# What a run's config says of its own files, and of no others.
_PLACES = ("images", "masks", "mask_orientation", "index_is_label", *LabelOptions._fields)


def audit(subject: Subject, flags: Any, plan: Callable[..., Plan]) -> Audit:
    """Audits a saved model, on the examples and with the measure that its task's `plan` gives."""
    _, saved, original, config = subject
    preprocessing: Any = saved.description.metadata.preprocessing
    settings = Settings.for_size(
        preprocessing.trained_size,
        max_shift=_first(flags.max_shift, config.get("evaluation.max_shift")),
        worst_shift=flags.worst_shift,
        batch_size=flags.batch_size,
        seed=_first(flags.seed, config.get("seed"), 0),
        cases=flags.cases,
        shifts=flags.shifts,
    )
    if getattr(flags, "crop_fraction", None) is not None:
        saved = _with_crop(saved, crop_fraction=flags.crop_fraction)
        _check_room(saved)
    elif flags.compare:
        saved = _with_room(saved, settings.reach)
    saved, data = _data(flags, subject._replace(saved=saved))
    baseline = baseline_of(saved, original.description) if flags.compare else None
    return audit_saved(saved, data, settings, baseline, plan)


def _data(flags: Any, subject: Subject) -> tuple[Saved, Data]:
    """A run's own data, unless the flags name other, and the model with its record of labels."""
    source, saved, _, config = subject
    name, split, data_dir = flags.data, flags.split, flags.data_dir
    if name is None:
        name, split = config["data.name"], split or config["data.eval_split"]
        data_dir = _first(data_dir, config.get("data.data_dir"))
    is_own = flags.data is None or (
        bool(config)
        and _place(name, data_dir) == _place(config["data.name"], config["data.data_dir"])
    )
    saved, labelling, options = _reading(flags, config, saved, is_own)
    skips = flags.skip_unreadable or (not flags.data and config.get("data.skip_unreadable", False))

    seen = record_of(source)
    seen = seen if is_own else dataclasses.replace(seen, names=())
    most = MOSTLY if is_own and flags.split is None and not is_source(config["model.name"]) else 1
    held_out = functools.partial(seen.held_out, asked=split, most=most)
    has_labels = not flags.no_labels
    return saved, Data(
        name, split, data_dir, flags.examples, has_labels, skips, labelling, options, held_out
    )


def _reading(
    flags: Any, config: Mapping[str, Any], saved: Saved, is_own: bool
) -> tuple[Saved, Labelling, LabelOptions]:
    """How labels are read: as the flags say, or else the model's record, or else its run's keys."""
    task, keys = saved.description.task, {*SETTINGS, *LabelOptions._fields}
    given = {key: x for key in keys if (x := vars(flags).get(key)) is not None}
    stored = {key: config[f"data.{key}"] for key in keys if f"data.{key}" in config}

    is_stored = bool(config) and saved.description.metadata.labels is None
    if is_stored and task == "segmentation" and not flags.no_labels:
        saved = _with_labels(saved, config, _labelling(stored, is_stored=True))
    if labels := saved.description.metadata.labels:
        stored = {key: x for key, x in stored.items() if key in _PLACES}
        stored["mask_orientation"] = labels.mask_orientation
    settings = {key: x for key, x in stored.items() if is_own or key not in _PLACES} | given
    labelling = _labelling(settings, given=given.keys() & SETTINGS, is_stored=is_stored and is_own)
    return saved, labelling, LabelOptions(*map(settings.get, LabelOptions._fields))


def _labelling(settings: Mapping[str, Any], **others: Any) -> Labelling:
    return Labelling(**{key: x for key, x in settings.items() if key in SETTINGS}, **others)


def _with_labels(saved: Saved, config: Mapping[str, Any], labelling: Labelling) -> Saved:
    """Gives a run that has no record of its labels that of its data, if that is still there."""
    name, splits = config["data.name"], [config["data.train_split"], config["data.eval_split"]]
    count = len(saved.description.metadata.class_names)
    labelling = dataclasses.replace(labelling, num_classes=count)
    try:
        train, _ = sources.open_sources(name, splits, config["data.data_dir"], labelling)
    except UsageError:
        return saved
    return _with_metadata(saved, labels=train.labels)


def _with_metadata(saved: Saved, **changes: Any) -> Saved:
    metadata = dataclasses.replace(saved.description.metadata, **changes)
    return saved._replace(description=dataclasses.replace(saved.description, metadata=metadata))


def _place(name: str, data_dir: str | None) -> str:
    path = listing.absolute(name, data_dir)
    return path if listing.is_remote(path) else os.path.realpath(path)


def _with_room(saved: Saved, reach: int) -> Saved:
    """Scales photos so that no shift of a crop frame's view brings in the background."""
    usual = saved.description.metadata.preprocessing
    if not (isinstance(usual, Preprocessing) and usual.framed):
        return saved
    fraction = min(usual.crop_fraction, _share(usual, reach))
    return _with_crop(saved, crop_fraction=fraction, enlarge=True)


def _check_room(saved: Saved) -> None:
    """Raises for a fraction that the crop frame would overrule."""
    given = saved.description.metadata.preprocessing
    if isinstance(given, Preprocessing) and given.framed:
        most = _share(given, 0)
        if given.crop_fraction > most:
            raise UsageError(
                f"The crop frame needs a margin, so `crop_fraction` can be at most "
                f"{math.floor(1000 * most) / 1000}, got {given.crop_fraction}."
            )


def _share(preprocessing: Preprocessing, reach: int) -> float:
    """The share of a view with a margin that the network sees."""
    sizes = zip(preprocessing.trained_size, preprocessing.size, strict=True)
    return min(inner / (view + 2 * reach) for inner, view in sizes)


def _with_crop(saved: Saved, **changes: Any) -> Saved:
    metadata = saved.description.metadata
    preprocessing = dataclasses.replace(metadata.preprocessing, **changes)
    return _with_metadata(saved, preprocessing=preprocessing)


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
