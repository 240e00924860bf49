"""One label for each pixel."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from shiftjax.evaluation.audit.result import Audit
from shiftjax.models.registry import SEGMENTER_SUFFIX
from shiftjax.settings import Needs, Setting, kinds
from shiftjax.tasks import images, shared
from shiftjax.tasks.base import Answer, ExperimentClass, Subject, Task
from shiftjax.tasks.segmentation.metrics import METRICS
from shiftjax.weights.description import Saved

# fmt: off
SETTINGS = (
    *images.SETTINGS,
    *(dataclasses.replace(x, commands=x.commands.removeprefix("train ")) for x in images.READING),
    *shared.WRITING,
    Setting("auxiliary_weight", 0.4, kinds.AMOUNT, "The weight of the auxiliary head's loss.",
        needs=Needs("model.auxiliary_width", lambda x: x is not None, "to a width")),
    Setting("data.class_names", None, kinds.NAMES, "The names of the classes. Their count comes "
        "from this key, `data.colours` or `model.num_classes`, or else from the largest label."),
    Setting("data.ignore_label", 255, kinds.optional(kinds.INTEGER), "The label that the loss and "
        "the accuracy leave out. With `data.colours` it is an index into them. `None` ignores "
        "nothing.", "train evaluate", flag_kind=kinds.INTEGER),
    Setting("data.colours", None, kinds.COLOURS, "The colour of each class in colour-coded masks, "
        'as in `"((0,0,0),(255,0,0))"` or `0,128,255`.', "train evaluate"),
    Setting("data.first_label", 0, kinds.NATURAL, "The label of class 0 in the masks. Those that "
        "`predict` writes always count from 0.", "train evaluate", flag_kind=kinds.INTEGER),
    Setting("data.images", None, kinds.TEXT,
        "A pattern for the images' paths, such as `photos/{split}/*.jpg`.", "train evaluate"),
    Setting("data.masks", None, kinds.TEXT, "A pattern for the masks' paths.", "train evaluate"),
    Setting("data.mask_orientation", None, kinds.one_of("upright", "stored"),
        "`upright` or `stored`: what the masks were drawn on, where an EXIF tag turns a photo.",
        "train evaluate", on_resume="kept"),
    Setting("data.nodata_is_label", None, kinds.FLAG, "Whether a GeoTIFF's `nodata` value is a "
        "label. `None` ignores it, unless it is the zero behind a single class.", on_resume="kept"),
    Setting("data.index_is_label", False, kinds.FLAG, "Whether a palette's indices are the labels "
        "even where files give them different colours.", "train evaluate"),
    Setting("augment.crop_size", None, kinds.SIZE, "A training crop's side, or its height and "
        "width. `None` takes the median image's, up to 256. If one class fills 75% of a crop, "
        "another is drawn, up to ten times."),
    Setting("augment.scale", (0.5, 2.0), kinds.SCALES, "The range of a random factor on the size."),
    Setting("augment.colour", 0.3, kinds.FRACTION,
        "The largest change of brightness, contrast and saturation."),
    Setting("evaluation.tile", None, kinds.SIZE, "The size of a tile. `None` takes the training "
        "images' size, if all have one size of at most 2¹⁹ pixels, and otherwise the training "
        "crop's. In the crop frame it takes 7/8 of the training crop's."),

    Setting("tile", None, kinds.TEXT, "A tile's side, or `HEIGHT,WIDTH`, in the pixels of the "
        "scaled image. `None` takes the saved one.", "predict"),
    Setting("overlap", None, kinds.NUMBER, "How much neighbouring tiles share: a fraction below 1, "
        "or a number of pixels. `None` means a third.", "predict"),
    Setting("whole", False, kinds.FLAG, "Runs each image at its own size, neither scaled nor "
        "tiled. Each new size needs a compilation.", "predict"),
)
# fmt: on


class Segmentation(Task):
    name, suffix = "segmentation", SEGMENTER_SUFFIX
    settings, metrics, score = SETTINGS, METRICS, "miou"

    def experiment(self) -> ExperimentClass:
        from shiftjax.tasks.segmentation.training import SegmenterExperiment

        return SegmenterExperiment

    def audit(self, subject: Subject) -> Audit:
        from shiftjax.tasks.segmentation.audit import audit

        return audit(subject)

    def predict(self, saved: Saved, inputs: Sequence[str], **settings: Any) -> Iterator[Answer]:
        from shiftjax.tasks.segmentation.predict.masks import write_masks

        return write_masks(saved, inputs, **settings)

    def lines(self, answer: Answer) -> list[str]:
        classes = map("  {share:6.1%}  {name}".format_map, answer["classes"])
        return ["{image} -> {mask}, {overlay}".format_map(answer), *classes]
