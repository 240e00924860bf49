"""One label for each pixel."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from shiftjax.models.registry import SEGMENTER_SUFFIX
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks import config_types as kinds
from shiftjax.tasks import images
from shiftjax.tasks.task import Metric, Task

Colour = int | Sequence[int]


@dataclasses.dataclass(frozen=True)
class Labels:
    """What the labels in a segmenter's training masks meant, and how files gave them.

    Attributes:
        values: The label of each class.
        ignored: The labels of pixels that belong to no class.
        colours: Labels with their colours or grey levels, as far as those are known.
        by_colour: Whether those colours give the labels, and not a file's values or indices.
        by_alpha: Whether a file with alpha is a stencil: one colour, drawn by its transparency.
            Here and in the next three, None leaves the question to each file.
        by_index: Whether a palette's indices are the labels, and not its grey levels.
        is_widened: Whether 16-bit colour holds 8-bit values that were scaled up.
        keeps_zero: Whether zero is a label, although a GeoTIFF calls it nodata.
        nodata_is_label: The same for any nodata value, if that was stated.
        mask_orientation: Whether masks were drawn on `"upright"` photos or on `"stored"` pixels.
    """

    values: tuple[int, ...] = ()
    ignored: tuple[int, ...] = ()
    colours: tuple[tuple[int, Colour], ...] = ()
    by_colour: bool = False
    by_alpha: bool | None = None
    by_index: bool | None = None
    is_widened: bool | None = None
    keeps_zero: bool | None = None
    nodata_is_label: bool | None = None
    mask_orientation: str | None = None


def class_ious(overlaps: np.ndarray) -> list[float | None]:
    """From intersections and unions to percentages. A class with no union has no IoU."""
    return [float(100 * hits / union) if union else None for hits, union in overlaps.T]


def _mean_iou(overlaps: np.ndarray, _: int) -> float:
    return float(np.mean([iou for iou in class_ious(overlaps) if iou is not None]))


TASK = Task(
    name="segmentation",
    suffix=SEGMENTER_SUFFIX,
    in_backbone=lambda module: module == "backbone",
    preprocessing=DensePreprocessing,
    new_preprocessing=lambda side, **rest: DensePreprocessing(image_size=None, tile=side, **rest),
    keys={
        **images.KEYS,
        "auxiliary_weight": (0.4, kinds.AMOUNT),
        "data.class_names": (None, kinds.optional(kinds.NAMES)),
        "data.ignore_label": (255, kinds.optional(kinds.INTEGER)),
        "data.colours": (None, kinds.optional(kinds.COLOURS)),
        "data.first_label": (0, kinds.NATURAL),
        "data.images": (None, kinds.optional(kinds.TEXT)),
        "data.masks": (None, kinds.optional(kinds.TEXT)),
        "data.mask_orientation": (None, kinds.optional(kinds.one_of("upright", "stored"))),
        "data.nodata_is_label": (None, kinds.optional(kinds.FLAG)),
        "data.index_is_label": (False, kinds.FLAG),
        "augment.crop_size": (None, kinds.optional(kinds.SIZE)),
        "augment.scale": ((0.5, 2.0), kinds.SCALES),
        "augment.colour": (0.3, kinds.FRACTION),
        "evaluation.tile": (None, kinds.optional(kinds.SIZE)),
    },
    metrics={
        "miou": Metric(
            "mIoU", "Intersection over union, averaged over the classes, unshifted", _mean_iou
        ),
        "view_accuracy": Metric("Pixel accuracy, central view", "An image's pixels that are right"),
        "worst_view_accuracy": Metric(
            "Pixel accuracy, worst shift", "Its pixels that are right under its worst real shift"
        ),
        "mascc": Metric("mASCC", "An image's pixels that two circular shifts label alike"),
        "mascc_without_anchor": Metric("mASCC, no anchor", "mASCC with the anchor off"),
        "massc": Metric("mASSC", "An image's pixels that two real shifts label alike"),
    },
    score="miou",
    higher_is_better=True,
    flags={
        "predict": (*images.PREDICT_FLAGS, "output", "overwrite", "whole", "tile", "overlap"),
        "evaluate": images.EVALUATE_FLAGS,
    },
    as_lines=lambda answer: [
        "{image} -> {mask}, {overlay}".format_map(answer),
        *map("  {share:6.1%}  {name}".format_map, answer["classes"]),
    ],
    code={
        "experiment": "shiftjax.training.tasks.segmentation:Segmentation",
        "audit": "shiftjax.cli.audits.images:audit",
        "plan": "shiftjax.evaluation.audit.segmentation:plan",
        "predict": "shiftjax.inference.masks:write_masks",
    },
)
