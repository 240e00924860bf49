"""`shiftjax evaluate` for a model of fields."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from shiftjax.data.record import record_of
from shiftjax.data.source import spaced
from shiftjax.data.splits import ALL
from shiftjax.data.training_files import MOSTLY, TrainingFiles
from shiftjax.errors import UsageError
from shiftjax.evaluation.sides import baseline_of
from shiftjax.inference.rollout import ROLLOUT_STEPS
from shiftjax.models.registry import is_source
from shiftjax.preprocessing import FieldSpec
from shiftjax.settings.in_memory import InMemory
from shiftjax.settings.kinds import names_in
from shiftjax.tasks.base import Subject
from shiftjax.tasks.experiment import FILE_LIST
from shiftjax.tasks.regression.data import contract, splitting
from shiftjax.tasks.regression.data.files.arrays import listed
from shiftjax.tasks.regression.data.sources import FieldSource, open_sources, source_of
from shiftjax.tasks.regression.data.survey import survey
from shiftjax.tasks.regression.measure import FieldMeasure
from shiftjax.tasks.regression.result import FieldAudit, audit_saved


def audit(subject: Subject, flags: Any) -> FieldAudit:
    _, saved, original, config = subject
    spec: Any = saved.description.metadata.preprocessing
    steps = (
        config.get("evaluation.rollout_steps", ROLLOUT_STEPS)
        if flags.steps is None
        else flags.steps
    )
    seed = config.get("seed", 0) if flags.seed is None else flags.seed
    baseline = baseline_of(saved, original.description) if flags.compare else None

    name = flags.data or config["data.name"]
    root = splitting.locate(
        name, flags.data_dir or (None if flags.data else config["data.data_dir"])
    )
    accept, request = names_in(flags.accept) or (), spec.for_files(flags.axes, flags.fill_value)
    if is_own := not flags.data or _is_own(root, config):
        accept += names_in(config.get("data.accept")) or ()
    if is_own and flags.split != ALL:  # no run can be opened with all of its data held out
        source, remarks = _own_split(name, root, request, accept, flags, subject)
    else:
        source, remarks = _other_split(name, root, request, accept, flags, subject)
    remarks += contract.check(source.clips.dataset, spec, accept)
    if unused := source.clips.dataset.unused:
        remarks.append(f"The model has no use for {listed(unused)}.")
    measure = FieldMeasure(
        dataclasses.replace(source.clips, split=source.split),
        source.survey,
        steps,
        min(flags.batch_size, len(source.clips)),
        seed,
        share=lambda indices: spaced(len(indices), flags.examples),
    )
    return audit_saved(saved, measure, baseline, {"data": name, "remarks": remarks})


def _own_split(
    name: str,
    root: Any,
    request: FieldSpec,
    accept: Collection[str],
    flags: Any,
    subject: Subject,
) -> tuple[FieldSource, list[str]]:
    """A split of a run's own data, less what was trained on."""
    config = subject.config
    splits = [config["data.train_split"], flags.split or config["data.eval_split"]]
    (training, source), remarks = open_sources(
        name, root, splits, request, accept, config["unroll"], config[FILE_LIST]
    )
    if not (seen := record_of(subject.source)).digests:  # an earlier version kept none
        if training.fingerprint != config[FILE_LIST] and not flags.split:
            raise UsageError(
                f"The training data in {root} has changed, and this run has no record of it. Name "
                "a split that it was not trained on with `split`."
            )
        seen = TrainingFiles.of(training, seen)
    most = 1 if flags.split or is_source(config["model.name"]) else MOSTLY
    source = dataclasses.replace(source, is_searched=source.is_searched or not flags.examples)
    source, shared = seen.held_out(source, splits[1], most)
    return source, remarks + shared


def _other_split(
    name: str, root: Any, request: FieldSpec, accept: Collection[str], flags: Any, subject: Subject
) -> tuple[FieldSource, list[str]]:
    """A split of any data, less what was trained on. That part, if there is one, gives the mean."""
    remarks: list[str] = []
    splits = [flags.split] if flags.split else []
    (clips,) = splitting.open_splits(root, splits, request, accept, tell=remarks.extend)
    clips = dataclasses.replace(clips, looks_back=True).checked()
    whole = source_of(name, clips, survey(clips, accept), accept)
    goes_on = bool(clips.frames and clips.frames.start)
    whole = dataclasses.replace(whole, is_searched=not flags.examples, may_repeat=goes_on)
    source, shared = record_of(subject.source).held_out(whole, flags.split)
    if not source.left_out:
        return source, [*remarks, *shared, "The mean is that of the frames measured."]
    trained = survey(clips.only(np.array(source.left_out)), accept)
    return dataclasses.replace(source, survey=trained), remarks + shared


def _is_own(root: Any, config: Mapping[str, Any]) -> bool:
    if not config or config["data.name"] == InMemory.NAME:
        return False
    own: Any = splitting.place_of(config["data.name"], config["data.data_dir"])
    return bool(root.resolve() == own.resolve())
