"""The audit of a saved classifier."""

import dataclasses
import functools

from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Settings
from shiftjax.evaluation.sides import Side
from shiftjax.tasks.classification.measure import ClassifierMeasure
from shiftjax.tasks.images.plan import Data, Plan
from shiftjax.weights.description import Description


def plan(description: Description, data: Data, settings: Settings, baseline: Side | None) -> Plan:
    names, preprocess = description.metadata.class_names, Side(description).preprocessing
    if names and (problem := description.metadata.problem) != "single_label":
        raise UsageError(f"This model's problem is {problem}, and an audit needs single_label.")
    stored = data.images()
    if names and data.has_labels:
        stored.match_classes(names, len(names))
    margin = stored.margin(preprocess, settings)
    stored.notes["crop_fraction"] = preprocess.crop_fraction
    settings = dataclasses.replace(settings, batch_size=min(settings.batch_size, len(stored)))
    is_central = description.frame == "crop" and baseline is not None and not baseline.chooses
    return Plan(
        stored.examples(preprocess, margin, settings.steps_per_pixel),
        len(stored),
        stored.notes,
        functools.partial(ClassifierMeasure.of, settings=settings),
        ["The baseline takes the central crop of each view."] * is_central,
    )
