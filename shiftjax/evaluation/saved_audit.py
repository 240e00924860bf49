"""The shift audit of a saved model, on its own preprocessing and classes."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from shiftjax.data.segmentation import sources as mask_sources
from shiftjax.data.segmentation.labels import Labelling
from shiftjax.errors import UsageError
from shiftjax.evaluation import mask_metrics, tiling
from shiftjax.evaluation.audits import Audit, Example, Function, Settings
from shiftjax.evaluation.findings import gather
from shiftjax.evaluation.label_audit import LabelAudit
from shiftjax.evaluation.mask_audit import MaskAudit
from shiftjax.evaluation.stored_images import StoredImages, spaced
from shiftjax.preprocessing import DensePreprocessing, Preprocessing
from shiftjax.weights.description import Saved


class Data(NamedTuple):
    """Which images to audit on, and how to read them.

    Attributes:
        name: A folder, or the name of a TFDS set.
        split: None is the test or validation split, or else every image.
        data_dir: Where TFDS sets lie.
        limit: Takes only this many images, evenly spaced.
        has_labels: False leaves classes and masks unread.
        skip_unreadable: Whether an image that cannot be decoded is left out.
        labelling: What the values in masks mean.
    """

    name: str
    split: str | None
    data_dir: str | None
    limit: int | None
    has_labels: bool
    skip_unreadable: bool
    labelling: Labelling


def audit_saved(saved: Saved, data: Data, settings: Settings) -> Audit:
    """Audits a classifier or a segmenter, with and without its anchor."""
    description = saved.description
    if description.options["num_classes"] is None:
        raise UsageError("This model has no head, so it has no labels to compare.")
    if (problem := description.metadata.problem) != "single_label":
        raise UsageError(f"This model's problem is {problem}, and an audit needs single_label.")
    run = _audit_segmenter if description.task == "segmentation" else _audit_classifier
    audit, notes = run(saved, data, settings)
    if description.model.policy.landmark:
        remark = "This model has a landmark, so no circular figure says anything of its layers."
        notes["remarks"] = [*notes.get("remarks", ()), remark]
    model = {"model": description.name, "options": dict(description.options)}
    return dataclasses.replace(audit, circumstances={**model, **audit.circumstances, **notes})


def _audit_classifier(saved: Saved, data: Data, settings: Settings) -> tuple[Audit, Any]:
    metadata, stored = saved.description.metadata, _stored_images(data)
    assert isinstance(metadata.preprocessing, Preprocessing)
    if data.has_labels:
        stored.match_classes(metadata.class_names, len(metadata.class_names))
    margin = stored.margin(metadata.preprocessing, settings.reach)
    settings = dataclasses.replace(settings, batch_size=min(settings.batch_size, len(stored)))
    classify, bare = _functions(saved)
    audit = LabelAudit(classify, settings, metadata.class_names, margin, bare)
    findings = audit.findings(stored.examples(metadata.preprocessing, margin))
    return gather(findings, settings, len(stored)), stored.notes


def _audit_segmenter(saved: Saved, data: Data, settings: Settings) -> tuple[Audit, Any]:
    preprocess, stride = saved.description.metadata.preprocessing, saved.description.model.stride
    assert isinstance(preprocess, DensePreprocessing)
    tile = preprocess.tile
    real_size = mask_metrics.view_size(tile, stride, settings.max_shift)
    if min(real_size) <= 2 * settings.reach:
        raise UsageError(
            f"A tile of {tile} leaves too small a view to move by ±{settings.reach}. Lower "
            "--max_shift and --worst_shift."
        )
    examples, total, notes = _scenes(data, preprocess)
    # Most calls are for one pair of views.
    settings = dataclasses.replace(settings, batch_size=tiling.tiles_per_device(tile, at_most=2))
    segment, bare = _functions(saved)
    # At other sizes the model centres its input, which would stand in for the anchor.
    unanchored = bare, mask_metrics.view_size(tile, stride, 0)
    findings = MaskAudit(segment, settings, tile, real_size, unanchored).findings(examples)
    return gather(findings, settings, total), notes


def _stored_images(data: Data) -> StoredImages:
    where = data.name, data.split, data.data_dir
    return StoredImages(*where, data.limit, data.skip_unreadable, remedy="--skip_unreadable")


def _scenes(data: Data, preprocess: DensePreprocessing) -> tuple[Iterator[Example], int, Any]:
    """A segmenter's examples, their number, and notes on them."""
    split = data.split or "test"
    if (source := mask_sources.open_images(data.name, split, data.data_dir)) is None:
        stored = _stored_images(data)
        stored.remark("Found no masks beside the images, so no accuracy is measured.")
        return stored.examples(preprocess, 0), len(stored), stored.notes
    if data.skip_unreadable:
        raise UsageError("--skip_unreadable is not for a folder with masks.")
    try:
        if data.has_labels:
            (source,) = mask_sources.open_sources(data.name, [split], data.data_dir, data.labelling)
    except UsageError as error:
        raise UsageError(str(error).replace("data.ignore_label", "--ignore_label")) from error
    indices = spaced(len(source.records), data.limit)

    def example_at(index: int) -> Example:
        record = source.records[index]
        name = source.file_names[index] if source.file_names else f"image {index}"
        mask = record.read_classes() if data.has_labels else None
        return Example(index, name, preprocess(record.read_image()), mask)

    return map(example_at, indices), len(indices), {"data": data.name, "split": source.split}


def _functions(saved: Saved) -> tuple[Function, Function]:
    """The model, and the same without its anchor."""
    description, variables = saved.description, jax.device_put(saved.read())
    function = functools.partial(jax.jit(description.model.apply), variables)
    if not description.model.policy.anchored:
        return function, function
    return function, functools.partial(jax.jit(description.unanchored_model.apply), variables)
