"""The shift audit of a saved model, on its own preprocessing and classes."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax

from shiftjax.data.segmentation import datasets as mask_sources
from shiftjax.data.segmentation.labels import Labelling
from shiftjax.errors import UsageError
from shiftjax.evaluation import mask_metrics
from shiftjax.evaluation.audit.comparison import compare
from shiftjax.evaluation.audit.result import Audit, Example, Settings
from shiftjax.evaluation.audit.stored_images import StoredImages, spaced
from shiftjax.evaluation.audit.summary import gather
from shiftjax.evaluation.classification import EmbeddingAudit, LabelAudit
from shiftjax.evaluation.segmentation import MaskAudit
from shiftjax.evaluation.sides import Side, contrast
from shiftjax.inference import tiling
from shiftjax.preprocessing import DensePreprocessing, Preprocessing
from shiftjax.weights.description import Description, Saved, Variables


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


class _Plan(NamedTuple):
    """The examples, their number, notes that grow as they are read, and how a side is measured."""

    examples: Iterator[Example]
    total: int
    notes: dict[str, Any]
    measure: Callable[[Side, Variables], LabelAudit | MaskAudit]


def audit_saved(
    saved: Saved, data: Data, settings: Settings, baseline: Side | None = None
) -> Audit:
    """Audits a model with and without its anchor, and beside a baseline with the same weights."""
    description, side = saved.description, Side(saved.description)
    has_head = description.options["num_classes"] is not None
    if has_head and (problem := description.metadata.problem) != "single_label":
        raise UsageError(f"This model's problem is {problem}, and an audit needs single_label.")
    prepare = _plan_for_masks if description.task == "segmentation" else _plan_for_labels
    examples, total, notes, measure = prepare(description, data, settings)
    variables = jax.device_put(saved.read())

    audit: Audit
    if baseline is None:
        audit = gather(measure(side, variables).findings(examples), settings, total)
    else:
        sides = zip((side, baseline), itertools.tee(examples), strict=True)
        pairs = zip(*(measure(x, variables).findings(own) for x, own in sides), strict=True)
        both = compare(pairs, settings, total, contrast(side, baseline))
        audit = dataclasses.replace(both, baseline=_described(both.baseline, baseline, {}))
    for remark in _remarks(description, settings, baseline):
        notes.setdefault("remarks", []).append(remark)
        print(remark, file=sys.stderr)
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
    if baseline is not None and not baseline.chooses:
        if frame == "crop" and description.task != "segmentation":
            yield "The baseline takes the central crop of each view."
        if views > 1:
            yield f"The baseline averages {views} views too."
    if frame == "crop" and description.task == "segmentation":
        yield (
            "Beyond its crop, a view repeats the nearest pixel's logits. The shift figures count "
            "that margin. mIoU comes from tiles, which have none."
        )
    if frame == "crop" and settings.shifts != "whole":
        yield "The radius is a promise for whole pixels without noise, not for these shifts."


def _plan_for_labels(description: Description, data: Data, settings: Settings) -> _Plan:
    names, preprocess = description.metadata.class_names, description.metadata.preprocessing
    assert isinstance(preprocess, Preprocessing)
    stored = _stored_images(data)
    if names and data.has_labels:
        stored.match_classes(names, len(names))
    margin = stored.margin(preprocess, settings.reach)
    stored.notes["crop_fraction"] = preprocess.crop_fraction
    settings = dataclasses.replace(settings, batch_size=min(settings.batch_size, len(stored)))

    def measure(side: Side, variables: Variables) -> LabelAudit:
        function, bare = side.functions(variables)
        crop = preprocess.image_size if side.frame == "crop" else None
        kind = LabelAudit if names else EmbeddingAudit
        return kind(function, settings, names, margin, bare, preprocess, crop)

    examples = stored.examples(preprocess, margin, settings.steps_per_pixel)
    return _Plan(examples, len(stored), stored.notes, measure)


def _plan_for_masks(description: Description, data: Data, settings: Settings) -> _Plan:
    preprocess, stride = description.metadata.preprocessing, description.model.stride
    assert isinstance(preprocess, DensePreprocessing)
    if settings.steps_per_pixel > 1:
        raise UsageError(
            f"--shifts={settings.shifts} moves by half pixels, so two masks would have no pixels "
            "in common. For a segmenter, use --shifts=noisy."
        )
    tile = preprocess.tile
    real_size = mask_metrics.view_size(tile, stride, settings.max_shift)
    if min(real_size) <= 2 * settings.reach:
        raise UsageError(
            f"A tile of {tile} leaves too small a view to move by ±{settings.reach}. Lower "
            "--max_shift and --worst_shift."
        )
    # Most calls are for one pair of views.
    settings = dataclasses.replace(settings, batch_size=tiling.tiles_per_device(tile, at_most=2))

    def measure(side: Side, variables: Variables) -> MaskAudit:
        segment, bare = side.functions(variables)
        # At other sizes the model centres its input, which would stand in for the anchor.
        unanchored = bare, mask_metrics.view_size(tile, stride, 0)
        tiles = side.tile_function(variables), side.frame == "crop"
        return MaskAudit(segment, settings, tile, real_size, unanchored, preprocess, *tiles)

    return _Plan(*_scenes(data, preprocess), measure)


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
