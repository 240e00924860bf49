"""The shift audit of a saved model, on its own preprocessing and classes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shiftjax.evaluation.audit.comparison import compare
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.audit.summary import gather
from shiftjax.evaluation.measures import Settings
from shiftjax.evaluation.sides import Side, contrast, with_weights
from shiftjax.log import say
from shiftjax.tasks.images.plan import Data, Plan
from shiftjax.weights.description import Description, Saved


def audit_saved(
    saved: Saved, data: Data, settings: Settings, baseline: Side | None, plan: Callable[..., Plan]
) -> Audit:
    """Audits a model with and without its anchor, and beside a baseline with the same weights."""
    description, side = saved.description, Side(saved.description)
    examples, total, notes, measure, remarks = plan(description, data, settings, baseline)
    bind, names = with_weights(saved), description.metadata.class_names

    audit: Audit
    if baseline is None:
        audit = gather(measure(side, bind).findings(examples), settings, total, names)
    else:
        sides = zip((side, baseline), itertools.tee(examples), strict=True)
        pairs = zip(*(measure(x, bind).findings(own) for x, own in sides), strict=True)
        both = compare(pairs, settings, total, contrast(side, baseline), names)
        audit = dataclasses.replace(both, baseline=_described(both.baseline, baseline, {}))
    for remark in (*_remarks(description, settings, baseline), *remarks):
        notes.setdefault("remarks", []).append(remark)
        say(remark)
    return _described(audit, side, notes)


def _described(audit: Audit, side: Side, notes: Mapping[str, Any]) -> Audit:
    circumstances = {**side.circumstances, **audit.circumstances, **notes}
    return dataclasses.replace(audit, circumstances=circumstances)


def _remarks(description: Description, settings: Settings, baseline: Side | None) -> Iterator[str]:
    frame, views = description.frame, description.options["views"]
    if description.model.policy.landmark:
        yield "This model has a landmark, so no circular figure says anything of its layers."
    if frame is not None:
        yield f"The {frame} frame steadies any network, so its figures say nothing of the layers."
    if baseline is not None and not baseline.chooses and views > 1:
        yield f"The baseline averages {views} views too."
    if frame == "crop" and settings.shifts != "whole":
        yield "The radius is a promise for whole pixels without noise, not for these shifts."
