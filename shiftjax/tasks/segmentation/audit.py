"""The audit of a saved segmenter."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from shiftjax.data.source import spaced
from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Example, Settings
from shiftjax.evaluation.shifts import view_size
from shiftjax.evaluation.sides import Side
from shiftjax.log import say
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks.images.plan import Data, Plan
from shiftjax.tasks.segmentation import tiling
from shiftjax.tasks.segmentation.data import sources
from shiftjax.tasks.segmentation.measure import SegmenterMeasure, example_at
from shiftjax.weights.description import Description, Metadata

_MARGIN = (
    "Beyond its crop, a view repeats the nearest pixel's logits. The shift figures count that "
    "margin. mIoU comes from tiles, which have none."
)


def plan(description: Description, data: Data, settings: Settings, baseline: Side | None) -> Plan:
    if settings.steps_per_pixel > 1:
        raise UsageError(
            f"`shifts`={settings.shifts} moves by half pixels, so two masks would have no pixels "
            "in common. For a segmenter, use `shifts`=noisy."
        )
    preprocess = Side(description).preprocessing
    tile = preprocess.tile
    if min(view_size(tile, description.model.stride, settings.max_shift)) <= 2 * settings.reach:
        raise UsageError(
            f"A tile of {tile} leaves too small a view to move by ±{settings.reach}. Lower "
            "`max_shift` and `worst_shift`."
        )
    settings = dataclasses.replace(settings, batch_size=tiling.tiles_per_device(tile, at_most=2))
    measure = functools.partial(SegmenterMeasure.of, settings=settings)
    scenes = _scenes(data, preprocess, description.metadata)
    return Plan(*scenes, measure, [_MARGIN] * (description.frame == "crop"))


def _scenes(
    data: Data, preprocess: DensePreprocessing, model: Metadata
) -> tuple[Iterator[Example], int, Any]:
    """A segmenter's examples, their number, and notes on them."""
    # A model without a record may have been trained on all but a tenth of a folder without splits.
    split = data.split or (None if model.labels else "test")
    if (source := sources.open_images(data.name, split, data.data_dir, data.labelling)) is None:
        if given := set(data.labelling.given) - {"encoding"}:
            raise UsageError(f"`{min(given)}` is for masks, and {data.name} has none.")
        stored = data.images()
        stored.remark("Found no masks beside the images, so no accuracy is measured.")
        return stored.examples(preprocess, 0), len(stored), stored.notes
    if data.skip_unreadable:
        raise UsageError("`skip_unreadable` is not for a folder with masks.")
    if data.options and (data.options.label_column or data.options.split_column):
        raise UsageError("`label_column` and `split_column` are not for a folder with masks.")
    if data.has_labels:
        labelling = dataclasses.replace(data.labelling, num_classes=len(model.class_names))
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
    examples = (example_at(source, preprocess, index, data.has_labels) for index in indices)
    notes = {"data": data.name, "split": source.split} | ({"remarks": remarks} if remarks else {})
    return examples, len(indices), notes
