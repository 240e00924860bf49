"""Measuring a classifier under shifts, with its head or without."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from shiftjax.errors import UsageError
from shiftjax.evaluation import confusion
from shiftjax.evaluation.camera import Camera
from shiftjax.evaluation.measures import Case, Example, Finding, Function, Outcomes, Settings
from shiftjax.evaluation.metrics import moved_probability, root_mean_square
from shiftjax.evaluation.shifts import draw_shifts, shifted
from shiftjax.evaluation.sides import Bind, Side
from shiftjax.inference.batches import batched, each_output, finite
from shiftjax.inference.pictures import as_pixels
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class ClassifierMeasure:
    """Measures a classifier for the trainer and for the audit.

    Attributes:
        classify: From a batch of images to logits.
        settings: The ranges and the batch size.
        class_names: The name of each logit. None numbers them.
        margin: The pixels round each image that only a real shift brings into view: none, or the
            settings' `reach`.
        unanchored: The classifier without its anchor, for a second circular figure.
        colours: How the images were normalised, which the harder shifts need to know.
        crop: For a classifier in the crop frame, the size of its crop.
    """

    classify: Function
    settings: Settings
    class_names: Sequence[str] | None = None
    margin: int = 0
    unanchored: Function | None = None
    colours: Preprocessing | None = None
    crop: int | Pair | None = None
    note: ClassVar[str] = "Each pair is the two real shifts between which most probability moves."

    @staticmethod
    def of(side: Side, bind: Bind, settings: Settings) -> "ClassifierMeasure":
        """Chooses the functions and the margin for one of our models."""
        names, preprocess = side.description.metadata.class_names, side.preprocessing
        (classify, bare), margin = side.functions(bind), margin_for(preprocess, settings)
        crop = preprocess.image_size if side.frame == "crop" else None
        kind = ClassifierMeasure if names else EmbeddingMeasure
        return kind(classify, settings, names, margin, bare, preprocess, crop)

    def accuracies(self, examples: Iterable[Example]) -> Iterator[Outcomes]:
        """Yields only `top1`, at one pass, for examples without a margin."""
        for batch in batched(examples, self.settings.batch_size):
            logits = self._logits(self.classify, np.stack([x.image for x in batch]), batch)
            yield from ({"top1": x} for x in _is_right(logits[None], batch)[0])

    def findings(self, examples: Iterable[Example]) -> Iterator[Finding]:
        for batch in batched(examples, self.settings.batch_size):
            yield from self._measure(batch)

    def _measure(self, batch: Sequence[Example]) -> Iterator[Finding]:
        settings, camera = self.settings, Camera(self.settings, self.colours)
        cuts, middle = self._all_cuts(batch), settings.steps_per_pixel * settings.reach
        indices = np.array([example.index for example in batch])
        pairs = draw_shifts(indices, max_shift=settings.max_shift, seed=settings.seed)
        grid = np.repeat(settings.worst_offsets[:, None], len(batch), axis=1)
        offsets = np.concatenate([pairs, grid])
        unshifted = camera.reduced(cuts[:, middle, middle])

        def view(i: int, number: int) -> np.ndarray:
            down, across = offset = offsets[number, i].tolist()
            return camera.take(cuts[i, middle + down, middle + across], indices[i], number, offset)

        def circular(classify: Function) -> np.ndarray:
            rolled = (shifted(unshifted, offset, "circular") for offset in pairs)
            return np.stack([self._logits(classify, x, batch) for x in rolled])

        views = (np.stack([view(i, n) for i in range(len(batch))]) for n in range(len(offsets)))
        round_about, bare = circular(self.classify), None
        real = np.stack([self._logits(self.classify, x, batch) for x in views])
        if self.unanchored is not None:
            bare = round_about if self.unanchored is self.classify else circular(self.unanchored)
        outcomes = self._outcomes(batch, real, round_about, bare)
        outcomes["circular_identical"] = (round_about[0] == round_about[1]).all(axis=-1)
        outcomes["real_identical"] = (real[0] == real[1]).all(axis=-1)

        def case(i: int, instability: float, ends: Sequence[int]) -> Case:
            example, steps = batch[i], settings.steps_per_pixel
            shifts = (-offsets[ends, i] / steps if steps > 1 else -offsets[ends, i]).tolist()
            shown = [as_pixels(view(i, end), scale=example.image) for end in ends]
            seen = [{"shift": shift} for shift in shifts]
            plain = Case(example.index, example.name, instability, None, seen, shown, self.note)
            return self._with_labels(plain, example, real[:, i], ends)

        for i in range(len(batch)):
            instability, ends = self._extremes(real[:, i])
            ends = ends if instability else [0, 1]  # where all views agree, show the random pair
            own = {key: x[i] for key, x in outcomes.items()}
            finding = Finding(own, instability, functools.partial(case, i, instability, ends))
            yield finding.certified(unshifted[i], self.crop) if self.crop else finding

    def _all_cuts(self, batch: Sequence[Example]) -> np.ndarray:
        """Every real shift of every image, `(batch, down, across, height, width, channels)`."""
        images = np.stack([example.image for example in batch])
        reach = self.settings.steps_per_pixel * self.settings.reach
        if not self.margin:
            padded = np.empty(np.add(images.shape, (0, 2 * reach, 2 * reach, 0)), images.dtype)
            padded[:] = self.settings.background
            padded[:, reach:-reach, reach:-reach] = images
            images = padded
        size = images.shape[1] - 2 * reach, images.shape[2] - 2 * reach
        return np.moveaxis(sliding_window_view(images, size, axis=(1, 2)), 3, -1)  # type: ignore[call-overload]

    def _logits(self, classify: Function, images: np.ndarray, batch: Sequence[Example]) -> Any:
        outputs = zip(each_output(classify, images, self.settings.batch_size), batch, strict=True)
        return np.stack([finite(np.asarray(x, np.float32), example.name) for x, example in outputs])

    def _outcomes(
        self, batch: Sequence[Example], real: np.ndarray, circular: np.ndarray, bare: Any
    ) -> dict[str, np.ndarray]:
        """Takes outputs `(views, batch, outputs)`. `real` has the pair, then the whole range."""
        outcomes = {
            "c_cons": _agree(circular),
            "s_cons": _agree(real),
            "circular_logit_change": root_mean_square(circular[0] - circular[1], axis=1),
            "real_logit_change": root_mean_square(real[0] - real[1], axis=1),
            "change": moved_probability(real[0], real[1]),
        }
        if bare is not None:
            outcomes["c_cons_without_anchor"] = _agree(bare)
        if batch[0].label is not None:
            is_right = _is_right(real[2:], batch)
            outcomes["top1"] = is_right[middle := len(is_right) // 2]
            answers = zip(batch, real[2 + middle].argmax(axis=-1), strict=True)
            outcomes[confusion.KEY] = np.array([[(x.label, answer, 1)] for x, answer in answers])
            outcomes |= {"worst_top1": is_right.all(axis=0)} if self.settings.worst_shift else {}
        return outcomes

    def _extremes(self, outputs: np.ndarray) -> tuple[float, list[int]]:
        """The largest swing of any class's probability, and the views at its two ends."""
        shares = softmax(outputs, axis=-1)
        swinging = shares[:, np.ptp(shares, axis=0).argmax()]
        return float(np.ptp(swinging)), [int(swinging.argmax()), int(swinging.argmin())]

    def _with_labels(
        self, case: Case, example: Example, outputs: np.ndarray, ends: Sequence[int]
    ) -> Case:
        shares, side = softmax(outputs, axis=-1), 2 * self.settings.worst_shift + 1
        grid = shares[2:].reshape(side, side, -1)[::-1, ::-1]  # a shift is minus an offset
        followed = grid[side // 2, side // 2].argmax() if example.label is None else example.label
        return dataclasses.replace(
            case,
            truth=None if example.label is None else _class_name(self.class_names, example.label),
            views=[
                {
                    **view,
                    "label": _class_name(self.class_names, shares[end].argmax()),
                    "probability": float(shares[end].max()),
                }
                for view, end in zip(case.views, ends, strict=True)
            ],
            probabilities=grid[..., followed].copy() if side > 1 else None,
        )


class EmbeddingMeasure(ClassifierMeasure):
    """Takes the same views for a model without a head, and measures how its embeddings turn."""

    note = "Each pair is the two real shifts whose embeddings lie furthest apart."

    def _outcomes(
        self, batch: Sequence[Example], real: np.ndarray, circular: np.ndarray, bare: Any
    ) -> dict[str, np.ndarray]:
        outcomes = {
            "circular_embedding_change": _distance(*circular),
            "real_embedding_change": _distance(*real[:2]),
        }
        if bare is not None:
            outcomes["circular_embedding_change_without_anchor"] = _distance(*bare)
        if self.settings.worst_shift:
            grid = real[2:]
            outcomes["worst_embedding_change"] = _distance(grid, grid[[len(grid) // 2]]).max(axis=0)
        return outcomes

    def _extremes(self, outputs: np.ndarray) -> tuple[float, list[int]]:
        from scipy.spatial.distance import cdist  # slow to import

        distances = cdist(_unit(outputs), _unit(outputs))
        return float(distances.max()), list(divmod(int(distances.argmax()), len(outputs)))

    def _with_labels(
        self, case: Case, example: Example, outputs: np.ndarray, ends: Sequence[int]
    ) -> Case:
        return case


def margin_for(preprocess: Any, settings: Settings) -> int:
    """Where the preprocessing crops, a real shift brings in more of the photo."""
    crops = isinstance(preprocess, Preprocessing) and preprocess.crop_fraction < 1
    return settings.reach if crops else 0


def _is_right(logits: np.ndarray, batch: Sequence[Example]) -> np.ndarray:
    """Takes logits `(views, batch, classes)`."""
    count = logits.shape[-1]
    for example in batch:
        if not 0 <= example.label < count:
            raise UsageError(
                f"The label of {example.name} is {example.label}, but there are {count} logits."
            )
    return np.argmax(logits, axis=-1) == np.array([[example.label for example in batch]])


def _unit(embeddings: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(embeddings.astype(np.float64), axis=-1, keepdims=True)
    return embeddings / np.where(lengths > 0, lengths, 1)


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(_unit(first) - _unit(second), axis=-1)


def _agree(logits: np.ndarray) -> np.ndarray:
    return np.argmax(logits[0], axis=-1) == np.argmax(logits[1], axis=-1)


def _class_name(names: Sequence[str] | None, index: Any) -> str:
    return str(int(index) if names is None else names[index])
