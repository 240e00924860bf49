"""The shift audit of any function."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shiftjax.errors import UsageError, settings_spelled, unknown
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.audit.returned import check_like_logits, for_measure
from shiftjax.evaluation.audit.summary import Examples, gather
from shiftjax.evaluation.located import LocatedMeasure
from shiftjax.evaluation.measures import Example, Function, Measure, Settings
from shiftjax.frames.outputs import OUTPUTS, as_strides
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.classification.measure import ClassifierMeasure, EmbeddingMeasure
from shiftjax.tasks.segmentation.measure import SegmenterMeasure


@settings_spelled(
    {"splits": "split=", "eval_split": "split=", "data_dir": "$TFDS_DATA_DIR", "name": "data"}
    | {x: f"--{x} of shiftjax evaluate" for x in ("encoding", "label_column", "split_column")}
)
def evaluate(
    function: Function,
    data: Any,
    labels: Any = None,
    *,
    preprocess: Callable[[Any], Any] | None = None,
    split: str | None = None,
    class_names: Sequence[str] | Mapping[int, str] | None = None,
    max_shift: int | None = None,
    worst_shift: int | None = None,
    background: float | Sequence[float] = 0.0,
    batch_size: int | None = None,
    seed: int = 0,
    cases: int = 12,
    shifts: str = "whole",
    output: str | None = None,
    strides: Sequence[int] = (),
) -> Audit:
    """Measures how a function of images responds when its input moves.

    Args:
        function: From images `(batch, height, width, channels)` to logits `(batch, classes)` or
            `(batch, height, width, classes)`, or to what `output` names. It is called as it is,
            so jit it.
        data: An array of images as `function` takes them; an iterable of such batches, or of
            `(images, labels)`; or a folder of image files or the name of a TFDS set.
        labels: For an array, each image's class or mask. A negative label in a mask is ignored.
            Without labels no accuracy is measured.
        preprocess: For a folder or a set: from one Pillow image to one input of `function`.
        split: For a folder or a set. None is its test or validation split, or else all of it.
        class_names: The name of each logit. A folder's or a set's classes are matched to them.
        max_shift: The range of the random shifts. None is 1/14 of the image, and at least 3.
        worst_shift: The range that is searched in full for the worst real shift, at
            `(2 * worst_shift + 1) ** 2` calls for each batch. None is `max_shift`, up to 3.
        background: What a real shift brings in at the border: a value, or one for each channel.
        batch_size: The images in each call of `function`, the last one included. None is 2 for
            a segmenter or a map, and otherwise 32.
        seed: With an image's place in the data, it decides the random shifts.
        cases: How many of the least stable images to keep.
        shifts: The kind of real shift: by `"whole"` pixels; `"noisy"`, with noise of 2/255 on each
            view; by `"half"` pixels; or `"jpeg"`, by half pixels and through JPEG. All but the
            first are for a classifier on a folder or a set, with a `Preprocessing` as `preprocess`.
        output: What `function` returns: `"logits"`, `"probabilities"`, `"embeddings"`, a `"map"`,
            `"tokens"` or `"points"`. None is logits, and refuses what looks otherwise.
        strides: That of a map or of tokens, where their shape leaves a doubt.

    Returns:
        An `Audit`, with `figures`, `circumstances` and `least_stable`. Print it for a table, take
        `to_json()`, or `save(folder)` it as JSON and HTML.

    Example:
        >>> images = np.random.default_rng(0).normal(size=(200, 16, 16, 3))
        >>> audit = evaluate(lambda x: x.max(axis=(1, 2)), images)
        >>> audit.figures["c_cons"].value, audit.figures["s_cons"].value < 100
        (100.0, True)
    """
    if not callable(function):
        raise UsageError(f"Expected a function from images to logits, got {function!r}.")
    if output not in (None, *OUTPUTS):
        raise unknown("output", output, OUTPUTS)
    has_classes = output in (None, "logits", "probabilities")
    if not has_classes and class_names is not None:
        raise UsageError(f'output="{output}" has no classes. Leave out class_names.')
    if isinstance(class_names, Mapping):
        class_names = [class_names[key] for key in sorted(class_names, key=int)]
    class_names = None if class_names is None else [str(name) for name in class_names]
    if isinstance(data, tuple) and len(data) == 2 and labels is None:
        data, labels = data if _is_array(data[0]) and np.ndim(data[1]) < 4 else (data, None)
    opened = None
    if isinstance(data, str | os.PathLike):
        from shiftjax.tasks.classification.stored_images import StoredImages
        from shiftjax.tasks.images.audit import Data

        if preprocess is None or labels is not None:
            raise UsageError("A folder or a set needs preprocess=, and brings its own labels.")
        opened = StoredImages(Data(os.fspath(data), split))
        first = np.asarray(preprocess(opened.read(0, preprocess)))
    elif preprocess is not None or split is not None:
        raise UsageError("preprocess and split are for a folder or the name of a set.")
    else:
        stream = _in_memory(data, labels)
        if (head := next(stream, None)) is None:
            raise UsageError("There are no images to evaluate.")
        first, total = head.image, len(data) if _is_array(data) else None
        examples = Examples(itertools.chain([head], stream), total, {})
    _check_image(first, background)

    size = first.shape[0], first.shape[1]
    choices: dict[str, Any] = {"seed": seed, "cases": cases, "background": background}
    choices |= {"shifts": shifts, "batch_size": 2 if batch_size is None else batch_size}
    settings = Settings.for_size(size, max_shift=max_shift, worst_shift=worst_shift, **choices)
    function = for_measure(function, output, as_strides(strides))
    # A second picture keeps chance from making logits look like something else.
    trial = function(np.stack([first[:: (-1) ** i] for i in range(settings.batch_size)]))
    if output is None:
        check_like_logits(trial)
    shape = np.shape(trial) if has_classes else ()
    is_dense, is_located, margin = len(shape) == 4, output in ("map", "tokens", "points"), 0
    if class_names is not None and len(class_names) != shape[-1]:
        raise UsageError(f"There are {len(class_names)} class_names for {shape[-1]} logits.")
    colours = preprocess if isinstance(preprocess, Preprocessing) else None
    if shifts != "whole" and (is_dense or is_located or colours is None):
        raise UsageError(
            f"shifts={shifts!r} works on the photos themselves. Give a classifier, a folder or a "
            "set, and a Preprocessing as preprocess, such as that of shiftjax.metadata(source)."
        )
    if batch_size is None and not is_dense and output != "map":
        settings = dataclasses.replace(settings, batch_size=32)
    if opened is not None:
        assert preprocess is not None
        if not (is_dense or is_located):
            margin = opened.margin(preprocess, settings)
        if has_classes and not is_dense:
            opened.match_classes(class_names, shape[-1])
        examples = opened.examples(preprocess, margin, settings.steps_per_pixel)
    checked = _checked(examples.stream, is_dense, None if has_classes else output)
    measure: Measure
    if is_dense:
        measure = SegmenterMeasure(function, settings, size, size)
    elif is_located:
        measure = LocatedMeasure(function, settings, str(output))
    else:
        kind = ClassifierMeasure if has_classes else EmbeddingMeasure
        measure = kind(function, settings, class_names, margin, colours=colours)
    (audit,) = gather([measure], examples._replace(stream=checked), class_names)
    if output == "probabilities":  # the logarithm of one near zero would outweigh all the others
        outcomes = {key: x for key, x in audit.outcomes.items() if "logit" not in key}
        return dataclasses.replace(audit, outcomes=outcomes)
    return audit


def _is_array(data: Any) -> bool:
    return hasattr(data, "shape")


def _in_memory(data: Any, labels: Any) -> Iterator[Example]:
    is_array = _is_array(data)
    if not is_array and (labels is not None or not isinstance(data, Iterable)):
        raise UsageError(
            "Expected an array of images with or without labels, an iterable of batches, or the "
            f"name of a folder or a set, got {type(data).__name__}."
        )
    numbers = itertools.count()
    for batch in [(data, labels)] if is_array else data:
        images, truth = (
            batch if isinstance(batch, tuple | list) and len(batch) == 2 else (batch, None)
        )
        if (images := np.asarray(images)).ndim != 4:
            raise UsageError(
                "Expected images of shape (batch, height, width, channels), alone or in a pair "
                f"with their labels, got {images.shape or type(batch).__name__}."
            )
        if truth is not None and (truth := np.asarray(truth)).shape[:1] != images.shape[:1]:
            raise UsageError(f"There are {len(images)} images, but labels of shape {truth.shape}.")
        for i, image in enumerate(images):
            index = next(numbers)
            yield Example(index, f"image {index}", image, None if truth is None else truth[i])


def _check_image(image: np.ndarray, background: Any) -> None:
    if image.ndim != 3:
        raise UsageError(f"preprocess must return (height, width, channels), got {image.shape}.")
    if image.shape[0] <= 4 < min(image.shape[1:]):
        raise UsageError(
            f"Channels must come last, but an image has shape {image.shape}. Transpose the images "
            "with (0, 2, 3, 1), and back inside the function."
        )
    if np.shape(background) not in ((), image.shape[2:]):
        raise UsageError(f"background must be one value or {image.shape[2]}, got {background!r}.")


def _checked(
    examples: Iterable[Example], is_dense: bool, classless: str | None
) -> Iterator[Example]:
    first = None
    for example in examples:
        first, label = first or example, example.label
        if classless and label is not None:
            raise UsageError(
                f'output="{classless}" has no classes. Give the images without labels.'
            )
        if not is_dense and example.image.shape != first.image.shape:
            raise UsageError(
                f"All images need one shape, but {first.name} has {first.image.shape} and "
                f"{example.name} {example.image.shape}."
            )
        if (label is None) != (first.label is None):
            raise UsageError(f"Only one of {first.name} and {example.name} has a label.")
        kind = None if label is None else (np.ndim(label), np.asarray(label).dtype.kind in "iu")
        if kind not in (None, (2 * is_dense, True)):
            raise UsageError(
                f"Expected integer labels of shape (batch,{' height, width' * is_dense}), but "
                f"{example.name} has {np.asarray(label).dtype} of shape {np.shape(label)}."
            )
        if is_dense and label is not None and np.shape(label) != example.image.shape[:2]:
            raise UsageError(
                f"The mask of {example.name} is {np.shape(label)}, not {example.image.shape[:2]}."
            )
        yield example
