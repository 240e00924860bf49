"""The kinds of head that a model's name can ask for, and what goes with each."""

from collections.abc import Callable
from typing import Any, NamedTuple

from shiftjax.errors import unknown
from shiftjax.models.registry import SEGMENTER_SUFFIX, UNET_SUFFIX
from shiftjax.preprocessing import DensePreprocessing, FieldSpec, Preprocessing


class Head(NamedTuple):
    """`task` is its usual one. `in_backbone` tells whether another head keeps a top module."""

    task: str
    suffix: str
    preprocessing: Any
    in_backbone: Callable[[str], bool]


HEADS = (
    Head("classification", "", Preprocessing, lambda x: x not in ("norm", "head")),
    Head("segmentation", SEGMENTER_SUFFIX, DensePreprocessing, lambda x: x == "backbone"),
    Head("regression", UNET_SUFFIX, FieldSpec, lambda _: False),
)


def head_of(model_name: str) -> Head:
    return next(x for x in reversed(HEADS) if model_name.endswith(x.suffix))


def head_for(task: str) -> Head:
    for head in HEADS:
        if head.task == task:
            return head
    raise unknown("task", task, [x.task for x in HEADS])
