"""Shifting each image past a segmenter."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.evaluation.audit.result import Case, Example, Function, Settings
from shiftjax.evaluation.audit.summary import (
    Finding,
    moved_probability,
    root_mean_square,
    with_certificate,
)
from shiftjax.evaluation.camera import Camera
from shiftjax.evaluation.mask_metrics import common_pixels, confusion_matrix, overlaps, view
from shiftjax.evaluation.shifts import draw_shifts
from shiftjax.inference import pictures, tiling
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import DensePreprocessing


@dataclasses.dataclass(frozen=True)
class MaskAudit:
    """Measures a segmenter with the views that the trainer's evaluation takes.

    Attributes:
        segment: From a batch of images to logits for each pixel.
        settings: The ranges and the batch size.
        tile: The size that accuracy and circular shifts are measured at.
        real_size: That of a view which really moves over the image.
        unanchored: The segmenter without its anchor and the size to roll it at, for a second
            circular figure.
        colours: How the images were normalised, which noise needs to know.
        segment_tile: What mIoU's tiles go through, if not `segment`.
        follow: Whether `segment` is in the crop frame, so that the tiles follow the content too.
    """

    segment: Function
    settings: Settings
    tile: Pair
    real_size: Pair
    unanchored: tuple[Function, Pair] | None = None
    colours: DensePreprocessing | None = None
    segment_tile: Function | None = None
    follow: bool = False

    def findings(self, examples: Iterable[Example]) -> Iterator[Finding]:
        return map(self._measure, examples)

    def _measure(self, example: Example) -> Finding:
        settings, image = self.settings, example.image
        indices = np.array([example.index])
        shifts = draw_shifts(indices, max_shift=settings.max_shift, seed=settings.seed)[:, 0]

        def compare(segment: Function, size: Pair, boundary: str) -> tuple[float, Any, Any]:
            logits = list(self._logits(segment, example, shifts, size, boundary))
            pixels, first, second = common_pixels(image, logits, shifts, boundary)
            if not np.isfinite(logits).all():
                raise UsageError(f"The logits for {example.name} are not finite.")
            changed = pixels[np.argmax(first, axis=-1) != np.argmax(second, axis=-1)]
            alike = 100 * (1 - len(changed) / len(pixels))
            classes = [np.argmax(x, axis=-1) for x in logits]
            return alike, (first, second), (classes, changed)

        outcomes: dict[str, Any] = {}
        outcomes["mascc"], circular, _ = compare(self.segment, self.tile, "circular")
        outcomes["massc"], real, seen = compare(self.segment, self.real_size, "open")
        for kind, (first, second) in {"circular": circular, "real": real}.items():
            outcomes[f"{kind}_logit_change"] = root_mean_square(first - second)
            outcomes[f"{kind}_identical"] = (first == second).all()
        outcomes["change"] = moved_probability(*real).mean()
        if self.unanchored is not None:
            outcomes["mascc_without_anchor"] = compare(*self.unanchored, "circular")[0]
        if example.label is not None and (example.label >= 0).any():
            outcomes |= self._accuracies(example)
        instability = 1 - outcomes["massc"] / 100
        case = functools.partial(self._case, example, instability, shifts, *seen)
        finding = Finding(outcomes, instability, case)
        if not self.follow:
            return finding
        return with_certificate(finding, view(image, 0 * shifts[0], self.real_size, "open"), None)

    def _accuracies(self, example: Example) -> dict[str, Any]:
        image, truth, settings = example.image, example.label, self.settings
        (logits,) = tiling.tiled_logits(
            self.segment_tile or self.segment,
            [image],
            self.tile,
            settings.batch_size,
            follow=self.follow,
        )
        if truth.max() >= (count := logits.shape[-1]):
            raise UsageError(
                f"The mask of {example.name} has the label {truth.max()}, but there are {count} "
                "logits. Give ignored pixels a negative label."
            )
        confusion = confusion_matrix(truth, tiling.classes_at(logits, truth.shape), count)
        outcomes: dict[str, Any] = {"miou": np.stack(overlaps(confusion))}
        if not settings.worst_shift:
            return outcomes

        # Every shift is scored on the same pixels: those that all of them see.
        fitted = Image.fromarray(truth.astype(np.int32) + 1)
        fitted = fitted.resize(image.shape[1::-1], Image.Resampling.NEAREST)
        reach, offsets = settings.worst_shift, settings.worst_offsets
        inner = view(np.asarray(fitted), np.zeros(2, int), self.real_size, "open") - 1
        inner = inner[reach:-reach, reach:-reach]
        if not (labelled := inner >= 0).any():
            return outcomes
        shares = []
        outputs = self._logits(self.segment, example, offsets, self.real_size, "open", first=2)
        for (top, left), logits in zip(reach - offsets, outputs, strict=True):
            part = logits[top : top + inner.shape[0], left : left + inner.shape[1]]
            shares.append(100 * np.mean((np.argmax(part, axis=-1) == inner)[labelled]))
        central = shares[len(shares) // 2]
        return {**outcomes, "view_accuracy": central, "worst_view_accuracy": min(shares)}

    def _logits(
        self,
        segment: Function,
        example: Example,
        shifts: np.ndarray,
        size: Pair,
        boundary: str,
        first: int = 0,
    ) -> Iterator[np.ndarray]:
        """`first` is the number that the camera knows the first view by."""
        camera = Camera(self.settings, self.colours)

        def taken(number: int, shift: np.ndarray) -> np.ndarray:
            part = view(example.image, shift, size, boundary, self.settings.background)
            return camera.take(part, example.index, number, shift) if boundary == "open" else part

        views = itertools.starmap(taken, enumerate(shifts, first))
        return tiling.each_logits(segment, views, self.settings.batch_size)

    def _case(
        self,
        example: Example,
        instability: float,
        shifts: np.ndarray,
        classes: Sequence[np.ndarray],
        changed: np.ndarray,
    ) -> Case:
        pixels = pictures.as_pixels(example.image)
        is_changed = np.zeros(pixels.shape[:2], bool)
        is_changed.flat[changed] = True
        tinted = [
            pictures.painted(view(pixels, shift, self.real_size, "open"), mask)
            for shift, mask in zip(shifts, classes, strict=True)
        ]
        views = [{"shift": (-shift).tolist()} for shift in shifts]
        shown = [*tinted, pictures.marked(pixels, is_changed)]
        return Case(example.index, example.name, instability, None, views, shown)
