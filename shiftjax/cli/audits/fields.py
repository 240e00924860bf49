"""`shiftjax evaluate` for a model of fields."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

from shiftjax.data.fields import contract, splitting
from shiftjax.data.fields.datasets import READER_SPELLINGS
from shiftjax.data.fields.files.arrays import listed
from shiftjax.data.fields.survey import survey
from shiftjax.data.source import spaced
from shiftjax.errors import check_integer, settings_spelled
from shiftjax.evaluation.fields.audit import FieldAudit, audit_saved
from shiftjax.evaluation.fields.measure import FieldMeasure
from shiftjax.evaluation.sides import baseline_of
from shiftjax.tasks.config_types import names_in
from shiftjax.tasks.regression import ROLLOUT_STEPS, InMemory
from shiftjax.weights.description import Saved


@settings_spelled(READER_SPELLINGS | {"splits": "--split", "name": "--data"})
def audit(
    saved: Saved, original: Saved, config: Mapping[str, Any], flags: argparse.Namespace
) -> FieldAudit:
    """Audits a model, given how it was saved and its run's config, which an export lacks."""
    spec: Any = saved.description.metadata.preprocessing
    steps = (
        config.get("evaluation.rollout_steps", ROLLOUT_STEPS)
        if flags.steps is None
        else flags.steps
    )
    seed = config.get("seed", 0) if flags.seed is None else flags.seed
    check_integer("--steps", steps)
    check_integer("--batch_size", flags.batch_size)
    check_integer("--seed", seed, minimum=0)
    baseline = baseline_of(saved, original.description) if flags.compare else None

    name = flags.data or config["data.name"]
    remarks: list[str] = []
    root = splitting.locate(
        name, flags.data_dir or (None if flags.data else config["data.data_dir"])
    )
    accept = names_in(flags.accept) or ()
    if not flags.data or _is_own(root, config):
        accept += names_in(config.get("data.accept")) or ()
        names = [config["data.train_split"], flags.split or config["data.eval_split"]]
    else:
        names = [flags.split or splitting.usual_split(root)]
        remarks.append("This is not a run's own data, so the mean is that of the frames measured.")
    parts = splitting.open_splits(root, names, spec.for_files(flags.axes, flags.fill_value), accept)
    measured = dataclasses.replace(parts[-1], looks_back=True).checked()
    remarks += contract.check(measured.dataset, spec, accept)
    if unused := measured.dataset.unused:
        remarks.append(f"The model has no use for {listed(unused)}.")
    measure = FieldMeasure(
        measured,
        survey(parts[0].checked() if len(parts) > 1 else measured, accept),
        steps,
        min(flags.batch_size, len(measured)),
        seed,
        share=lambda indices: spaced(len(indices), flags.examples),
    )
    return audit_saved(saved, measure, baseline, {"data": name, "remarks": remarks})


def _is_own(root: Any, config: Mapping[str, Any]) -> bool:
    if not config or config["data.name"] == InMemory.NAME:
        return False
    own: Any = splitting.place_of(config["data.name"], config["data.data_dir"])
    return bool(root.resolve() == own.resolve())
