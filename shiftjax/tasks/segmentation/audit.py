"""The audit of a saved segmenter."""

import contextlib
import dataclasses

from shiftjax.data.source import spaced
from shiftjax.errors import UsageError
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.audit.summary import Examples
from shiftjax.evaluation.shifts import view_size
from shiftjax.evaluation.sides import baseline_of
from shiftjax.log import say
from shiftjax.tasks.base import Subject
from shiftjax.tasks.classification.stored_images import StoredImages
from shiftjax.tasks.images.audit import Data, measured, shifts_of
from shiftjax.tasks.segmentation import tiling
from shiftjax.tasks.segmentation.data import sources
from shiftjax.tasks.segmentation.data.labels import SETTINGS, Labelling
from shiftjax.tasks.segmentation.measure import SegmenterMeasure, example_at
from shiftjax.weights.description import Metadata

# What a run's config says of its own files, and of no others.
_PLACES = ("images", "masks", "mask_orientation", "index_is_label", "encoding")
_MARGIN = (
    "Beyond its crop, a view repeats the nearest pixel's logits. The shift figures count that "
    "margin. mIoU comes from tiles, which have none."
)


def audit(subject: Subject) -> Audit:
    _, saved, original, _, settings = subject
    description, shifts = saved.description, shifts_of(subject)
    baseline = baseline_of(saved, original.description) if settings["compare"] else None
    if shifts.steps_per_pixel > 1:
        raise UsageError(
            f"`shifts`={shifts.shifts} moves by half pixels, so two masks would have no pixels "
            "in common. For a segmenter, use `shifts`=noisy."
        )
    tile = description.metadata.preprocessing.tile
    if min(view_size(tile, description.model.stride, shifts.max_shift)) <= 2 * shifts.reach:
        raise UsageError(
            f"A tile of {tile} leaves too small a view to move by ±{shifts.reach}. Lower "
            "`max_shift` and `worst_shift`."
        )
    shifts = dataclasses.replace(shifts, batch_size=tiling.tiles_per_device(tile, at_most=2))
    examples, remarks = scenes(subject), [_MARGIN] * description.spends_margin
    return measured(saved, baseline, SegmenterMeasure.of, shifts, examples, remarks)


def scenes(subject: Subject) -> Examples:
    """The images to audit on, with their masks if they have any."""
    data, has_labels = Data.of(subject), not subject.settings["no_labels"]
    model, labelling = _labelling(subject, data.is_own)
    # A model without a record may have been trained on all but a tenth of a folder without splits.
    split = data.split or (None if model.labels else "test")
    if (source := sources.open_images(data.name, split, data.data_dir, labelling)) is None:
        if given := set(labelling.given) - {"encoding"}:
            raise UsageError(f"`{min(given)}` is for masks, and {data.name} has none.")
        stored = StoredImages(data)
        stored.remark("Found no masks beside the images, so no accuracy is measured.")
        return stored.examples(model.preprocessing, 0)
    if data.skip_unreadable:
        raise UsageError("`skip_unreadable` is not for a folder with masks.")
    if data.reading.get("label_column") or data.reading.get("split_column"):
        raise UsageError("`label_column` and `split_column` are not for a folder with masks.")
    if has_labels:
        labelling = dataclasses.replace(labelling, num_classes=len(model.class_names))
        wanted = [split or source.split]
        (source,) = sources.open_sources(data.name, wanted, data.data_dir, labelling, model)
        if (count := len(source.class_names)) != len(model.class_names):
            raise UsageError(
                f"{data.name} has {count} classes, and the model {len(model.class_names)}. Add "
                "`no_labels` to measure only the shifts."
            )
    source, remarks = data.held_out(source)
    say(*remarks)
    indices = spaced(len(source.records), data.limit)
    examples = (example_at(source, model.preprocessing, index, has_labels) for index in indices)
    notes = {"data": data.name, "split": source.split} | ({"remarks": remarks} if remarks else {})
    return Examples(examples, len(indices), notes)


def _labelling(subject: Subject, is_own: bool) -> tuple[Metadata, Labelling]:
    """Masks are read as the settings say, or else the model's record, or else its run's keys."""
    model, config, settings = subject.saved.description.metadata, subject.config, subject.settings
    stored = {key: config[f"data.{key}"] for key in SETTINGS if f"data.{key}" in config}
    is_stored = bool(config) and model.labels is None
    if is_stored and not settings["no_labels"]:
        # A run that has no record of its labels gets that of its data, if that is still there.
        own = Labelling(**stored, num_classes=len(model.class_names), is_stored=True)
        name, data_dir = config["data.name"], config["data.data_dir"]
        splits = [config["data.train_split"], config["data.eval_split"]]
        with contextlib.suppress(UsageError):
            train, _ = sources.open_sources(name, splits, data_dir, own)
            model = dataclasses.replace(model, labels=train.labels)
    if model.labels:
        stored = {key: x for key, x in stored.items() if key in _PLACES}
        stored["mask_orientation"] = model.labels.mask_orientation
    stored = {key: x for key, x in stored.items() if is_own or key not in _PLACES}
    given = {key: settings[key] for key in SETTINGS if settings.get(key) is not None}
    return model, Labelling(**stored | given, given=set(given), is_stored=is_stored and is_own)
