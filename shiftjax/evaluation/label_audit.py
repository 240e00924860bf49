"""Shifting each image past a classifier."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax

from shiftjax.errors import UsageError
from shiftjax.evaluation.audits import Case, Example, Function, Settings
from shiftjax.evaluation.findings import Finding, class_name, root_mean_square
from shiftjax.evaluation.metrics import draw_shifts, shifted
from shiftjax.evaluation.pictures import as_pixels


@dataclasses.dataclass(frozen=True)
class LabelAudit:
    """Measures a classifier with the shifts that the trainer's evaluation draws.

    Attributes:
        classify: From a batch of images to logits.
        settings: The ranges and the batch size.
        class_names: The name of each logit. None numbers them.
        margin: The pixels round each image that only a real shift brings into view: none, or the
            settings' `reach`.
        unanchored: The classifier without its anchor, for a second circular figure.
    """

    classify: Function
    settings: Settings
    class_names: Sequence[str] | None = None
    margin: int = 0
    unanchored: Function | None = None

    def findings(self, examples: Iterable[Example]) -> Iterator[Finding]:
        examples = iter(examples)
        while batch := list(itertools.islice(examples, self.settings.batch_size)):
            yield from self._measure(batch)

    def _measure(self, batch: Sequence[Example]) -> Iterator[Finding]:
        settings, rows = self.settings, np.arange(len(batch))
        views = self._all_views(batch)
        indices = np.array([example.index for example in batch])
        pairs = draw_shifts(indices, max_shift=settings.max_shift, seed=settings.seed)
        grid = np.repeat(settings.worst_offsets[:, None], len(batch), axis=1)
        offsets = np.concatenate([pairs, grid])

        def view(offset: np.ndarray) -> np.ndarray:
            return views[(rows, *(offset + settings.reach).T)]

        def circular(classify: Function) -> np.ndarray:
            rolled = (shifted(view(0 * offset), offset, "circular") for offset in pairs)
            return np.stack([self._logits(classify, x, batch) for x in rolled])

        round_about = circular(self.classify)
        real = np.stack([self._logits(self.classify, view(offset), batch) for offset in offsets])
        outcomes = {
            "c_cons": _agree(round_about),
            "s_cons": _agree(real),
            "circular_logit_change": root_mean_square(round_about[0] - round_about[1], axis=1),
            "real_logit_change": root_mean_square(real[0] - real[1], axis=1),
        }
        if self.unanchored is not None:
            bare = round_about if self.unanchored is self.classify else circular(self.unanchored)
            outcomes["c_cons_without_anchor"] = _agree(bare)
        if batch[0].label is not None:
            is_right = np.argmax(real[2:], axis=-1) == _labels(batch, real.shape[-1])[None]
            outcomes["top1"] = is_right[len(is_right) // 2]
            outcomes |= {"worst_top1": is_right.all(axis=0)} if settings.worst_shift else {}

        for i, example in enumerate(batch):
            shares = softmax(real[:, i], axis=-1)
            instability = float(np.ptp(shares, axis=0).max())
            case = functools.partial(self._case, example, views[i], offsets[:, i], shares)
            yield Finding({key: x[i] for key, x in outcomes.items()}, instability, case)

    def _all_views(self, batch: Sequence[Example]) -> np.ndarray:
        """Every real shift of every image, `(batch, down, across, height, width, channels)`."""
        images, reach = np.stack([example.image for example in batch]), self.settings.reach
        if not self.margin:
            count, height, width, channels = images.shape
            framed = np.empty(
                (count, height + 2 * reach, width + 2 * reach, channels), images.dtype
            )
            framed[:] = self.settings.background
            framed[:, reach:-reach, reach:-reach] = images
            images = framed
        size = images.shape[1] - 2 * reach, images.shape[2] - 2 * reach
        return np.moveaxis(sliding_window_view(images, size, axis=(1, 2)), 3, -1)  # type: ignore[call-overload]

    def _logits(self, classify: Function, images: np.ndarray, batch: Sequence[Example]) -> Any:
        # The last batch keeps its shape, and so needs no second compilation.
        full = images[np.minimum(np.arange(self.settings.batch_size), len(images) - 1)]
        logits = np.asarray(classify(full), np.float32)[: len(images)]
        # The argmax of NaNs is always zero, which would look consistent.
        for i in np.flatnonzero(~np.isfinite(logits).all(axis=1)).tolist():
            raise UsageError(f"The logits for {batch[i].name} are not finite. Check the weights.")
        return logits

    def _case(
        self, example: Example, views: np.ndarray, offsets: np.ndarray, shares: np.ndarray
    ) -> Case:
        """Shows the shifts that give most and least to the class whose probability varies most."""
        swings, side = np.ptp(shares, axis=0), 2 * self.settings.worst_shift + 1
        ends = np.argmax(shares[:, swings.argmax()]), np.argmin(shares[:, swings.argmax()])
        grid = shares[2:].reshape(side, side, -1)[::-1, ::-1]  # a shift is minus an offset
        followed = grid[side // 2, side // 2].argmax() if example.label is None else example.label
        return Case(
            example.index,
            example.name,
            float(swings.max()),
            None if example.label is None else class_name(self.class_names, example.label),
            [
                {
                    "shift": (-offsets[end]).tolist(),
                    "label": class_name(self.class_names, shares[end].argmax()),
                    "probability": float(shares[end].max()),
                }
                for end in ends
            ],
            [
                as_pixels(views[tuple(offsets[end] + self.settings.reach)], scale=example.image)
                for end in ends
            ],
            grid[..., followed].copy() if side > 1 else None,
        )


def _labels(batch: Sequence[Example], count: int) -> np.ndarray:
    for example in batch:
        if not 0 <= example.label < count:
            raise UsageError(
                f"The label of {example.name} is {example.label}, but there are {count} logits."
            )
    return np.array([example.label for example in batch])


def _agree(logits: np.ndarray) -> np.ndarray:
    return np.argmax(logits[0], axis=-1) == np.argmax(logits[1], axis=-1)
