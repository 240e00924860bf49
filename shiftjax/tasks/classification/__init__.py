"""One label for each image."""

from shiftjax import limits
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks import config_types as kinds
from shiftjax.tasks import images
from shiftjax.tasks.task import Metric, Task, percentage

TASK = Task(
    name="classification",
    suffix="",
    in_backbone=lambda module: module not in ("norm", "head"),
    preprocessing=Preprocessing,
    new_preprocessing=lambda side, **rest: Preprocessing(image_size=side, enlarge=True, **rest),
    keys={
        **images.KEYS,
        "fit_head": (False, kinds.FLAG),
        "label_smoothing": (0.0, kinds.FRACTION),
        "data.skip_unreadable": (False, kinds.FLAG),
        "data.label_column": (None, kinds.optional(kinds.TEXT)),
        "data.split_column": (None, kinds.optional(kinds.TEXT)),
        "data.literal": (None, kinds.optional(kinds.FLAG)),
        "data.enlarge": (None, kinds.optional(kinds.FLAG)),
        "data.crop_fraction": (None, kinds.optional(kinds.up_to(*limits.CROP_FRACTION[::-1]))),
        "augment.crop_area": (None, kinds.optional(kinds.SHARES)),
        "augment.rand_augment": (None, kinds.optional(kinds.up_to(10))),
        "augment.circular": (False, kinds.FLAG),
        "augment.mixup": (0.0, kinds.AMOUNT),
        "augment.cutmix": (0.0, kinds.AMOUNT),
        "augment.erase": (0.0, kinds.up_to(1)),
    },
    metrics={
        "top1": Metric("Top-1", "Images whose label is right, unshifted", percentage),
        "worst_top1": Metric(
            "Top-1, worst shift", "Images whose label is right under every real shift", percentage
        ),
        "c_cons": Metric(
            "C-Cons", "Images on which two circular shifts get the same label", percentage
        ),
        "c_cons_without_anchor": Metric(
            "C-Cons, no anchor", "C-Cons with the anchor off", percentage
        ),
        "s_cons": Metric(
            "S-Cons", "Images on which two real shifts get the same label", percentage
        ),
        "circular_embedding_change": Metric(
            "Embedding change, circular",
            "Distance between two circular shifts' unit-length embeddings",
        ),
        "circular_embedding_change_without_anchor": Metric(
            "Embedding change, no anchor", "That distance with the anchor off"
        ),
        "real_embedding_change": Metric(
            "Embedding change, real", "That distance for two real shifts"
        ),
        "worst_embedding_change": Metric(
            "Embedding change, worst shift", "That distance for an image and its worst real shift"
        ),
    },
    score="top1",
    higher_is_better=True,
    flags={"predict": images.PREDICT_FLAGS, "evaluate": images.EVALUATE_FLAGS},
    as_lines=lambda answer: [
        answer["image"] + (f" (radius {answer['radius']})" if "radius" in answer else ""),
        *map("  {probability:6.1%}  {name}".format_map, answer["classes"]),
    ],
    code={
        "experiment": "shiftjax.training.tasks.classification:Classification",
        "audit": "shiftjax.cli.audits.images:audit",
        "plan": "shiftjax.evaluation.audit.classification:plan",
        "predict": "shiftjax.inference.labels:top_classes",
    },
)
