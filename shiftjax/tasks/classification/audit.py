"""The audit of a saved classifier."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from shiftjax.errors import UsageError
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.sides import baseline_of
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.base import Subject
from shiftjax.tasks.classification.measure import ClassifierMeasure
from shiftjax.tasks.classification.stored_images import StoredImages
from shiftjax.tasks.images.audit import Data, measured, shifts_of


def audit(subject: Subject) -> Audit:
    settings, shifts = subject.settings, shifts_of(subject)
    metadata = subject.saved.description.metadata
    preprocess = _scaled(metadata.preprocessing, settings, shifts.reach)
    metadata = dataclasses.replace(metadata, preprocessing=preprocess)
    description = dataclasses.replace(subject.saved.description, metadata=metadata)
    saved = subject.saved._replace(description=description)
    baseline = baseline_of(saved, subject.original.description) if settings["compare"] else None
    if (names := metadata.class_names) and (problem := metadata.problem) != "single_label":
        raise UsageError(f"This model's problem is {problem}, and an audit needs single_label.")
    stored = StoredImages(Data.of(subject))
    if names and not settings["no_labels"]:
        stored.match_classes(names, len(names))
    margin = stored.margin(preprocess, shifts)
    examples = stored.examples(preprocess, margin, shifts.steps_per_pixel)
    examples.notes["crop_fraction"] = preprocess.crop_fraction
    shifts = dataclasses.replace(shifts, batch_size=min(shifts.batch_size, len(stored)))
    is_central = description.spends_margin and baseline is not None and not baseline.chooses
    remarks = ["The baseline takes the central crop of each view."] * is_central
    return measured(saved, baseline, ClassifierMeasure.of, shifts, examples, remarks)


def _scaled(usual: Preprocessing, settings: Mapping[str, Any], reach: int) -> Preprocessing:
    """Scales photos as asked or, to compare, so that no shift of a view brings in background."""
    if (fraction := settings["crop_fraction"]) is not None:
        if usual.framed and fraction > (most := _share(usual, 0)):  # the frame would overrule it
            raise UsageError(
                f"The crop frame needs a margin, so `crop_fraction` can be at most "
                f"{math.floor(1000 * most) / 1000}, got {fraction}."
            )
        return dataclasses.replace(usual, crop_fraction=fraction)
    if settings["compare"] and usual.framed:
        fraction = min(usual.crop_fraction, _share(usual, reach))
        return dataclasses.replace(usual, crop_fraction=fraction, enlarge=True)
    return usual


def _share(preprocessing: Preprocessing, reach: int) -> float:
    """The share of a view with a margin that the network sees."""
    sizes = zip(preprocessing.trained_size, preprocessing.size, strict=True)
    return min(inner / (view + 2 * reach) for inner, view in sizes)
