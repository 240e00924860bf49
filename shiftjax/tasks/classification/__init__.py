"""One label for each image."""

from collections.abc import Iterator, Sequence
from typing import Any

from shiftjax import limits
from shiftjax.evaluation.audit.result import Audit
from shiftjax.settings import Setting, kinds
from shiftjax.tasks import images
from shiftjax.tasks.base import Answer, ExperimentClass, Subject, Task
from shiftjax.tasks.classification.metrics import METRICS
from shiftjax.weights.description import Saved

# fmt: off
SETTINGS = (
    *images.SETTINGS,
    *images.READING,
    Setting("fit_head", False, kinds.FLAG,
        "Starts a saved model from a head that is fitted to its frozen features."),
    Setting("label_smoothing", 0.0, kinds.FRACTION,
        "The share of the target that is spread over all classes."),
    Setting("data.literal", None, kinds.FLAG,
        "`True` takes a folder or a table as it stands.", on_resume="kept"),
    Setting("data.enlarge", None, kinds.FLAG, "`True` scales an image up if it is smaller than "
        "`data.image_size`. Otherwise it is centred on the background."),
    Setting("data.crop_fraction", None, kinds.up_to(*limits.CROP_FRACTION[::-1]), "The share of a "
        "scaled photo's short side that is kept. Below 1, a shift shows more.", "train evaluate"),
    Setting("augment.crop_area", None, kinds.SHARES, "The range of a random resized crop's share "
        "of the area, such as `0.08,1.0`. `None` scales and crops as evaluation does."),
    Setting("augment.rand_augment", None, kinds.up_to(10),
        "RandAugment's magnitude, up to 10, as in timm's `rand-m9-mstd0.5-inc1`."),
    Setting("augment.circular", False, kinds.FLAG, "Gives each image any of its circular shifts."),
    Setting("augment.mixup", 0.0, kinds.AMOUNT, "Mixup's α. Zero turns it off."),
    Setting("augment.cutmix", 0.0, kinds.AMOUNT,
        "CutMix's α. If Mixup is on too, each batch gets one of the two at random."),
    Setting("augment.erase", 0.0, kinds.up_to(1),
        "The probability that a box in an image is filled with noise."),
)
# fmt: on


class Classification(Task):
    name, settings, metrics, score = "classification", SETTINGS, METRICS, "top1"

    def experiment(self) -> ExperimentClass:
        from shiftjax.tasks.classification.training import ClassifierExperiment

        return ClassifierExperiment

    def audit(self, subject: Subject) -> Audit:
        from shiftjax.tasks.classification.audit import audit

        return audit(subject)

    def predict(self, saved: Saved, inputs: Sequence[str], **settings: Any) -> Iterator[Answer]:
        from shiftjax.tasks.classification.predict import top_classes

        return top_classes(saved, inputs, **settings)

    def lines(self, answer: Answer) -> list[str]:
        radius = f" (radius {answer['radius']})" if "radius" in answer else ""
        classes = map("  {probability:6.1%}  {name}".format_map, answer["classes"])
        return [answer["image"] + radius, *classes]
