"""Splits of fields as the trainer and the audit take them, with what tells their examples apart."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from tqdm.auto import tqdm

from shiftjax.data.fields import contract, splitting
from shiftjax.data.fields.clips import Clips
from shiftjax.data.fields.files import times
from shiftjax.data.fields.files.formats import Place
from shiftjax.data.fields.simulations import SYSTEMS
from shiftjax.data.fields.survey import Survey, sample_size, survey
from shiftjax.data.source import Row, Source, spaced
from shiftjax.errors import UsageError
from shiftjax.inference.rollout import latest_frame
from shiftjax.tasks.regression import FieldSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class FieldSource(Source):
    """A split of fields.

    A large one cannot be read whole, so a run records a sample. Each entry is a digest, and how
    many examples before and after it were trained on and not recorded. A match stands for those.

    Attributes:
        survey: That of the training split.
        sampled: The digests of the examples that the survey has read, if this is that split.
        system: The name of a simulation. Its last bits differ from machine to machine, so its
            examples are also known by their numbers.
        accept: The differences that are not refused.
        is_searched: Whether every example is compared, even if none of a sample was trained on.
        left_out: The indices that `without` has taken out.
    """

    survey: Survey
    sampled: Mapping[int, str | None] = dataclasses.field(default_factory=dict)
    system: str = ""
    accept: Collection[str] = ()
    is_searched: bool = False
    left_out: Sequence[int] = ()

    unit = "examples"

    @property
    def clips(self) -> Clips:
        assert isinstance(self.records, Clips)
        return self.records

    def name(self, index: int) -> str:
        dataset, (trajectory, frames) = self.clips.dataset, self.clips.locate(index)
        number = trajectory - dataset.firsts[dataset.firsts <= trajectory].max()
        return f"frame {frames[0]} of trajectory {number} in {dataset.array_of(trajectory).path}"

    def training_digests(self) -> Iterator[str]:
        clips, found = dataclasses.replace(self.clips, steps=1), dict(self.sampled)
        found |= self._digests(clips, sorted(_ends(clips) - found.keys()))
        indices = sorted(filter(found.get, found))
        gaps = np.diff([-1, *indices, len(clips)]) - 1
        for index, before, after in zip(indices, gaps, gaps[1:], strict=False):
            for key in filter(None, (found[index], self._number(clips, index))):
                yield f"{key} {before} {after}"

    def matches(self, digests: Collection[str]) -> list[int]:
        clips = self.clips
        reaches: dict[str, list[list[int]]] = collections.defaultdict(list)
        for key, *reach in map(str.split, digests):
            reaches[key] += [[*map(int, reach)]] * bool(reach)

        def among(indices: Sequence[int]) -> np.ndarray:
            is_known = np.zeros(len(clips), bool)
            for index, digest in self._digests(clips, indices):
                found = reaches.get(digest or "") or reaches.get(self._number(clips, index), [])
                for before, after in found:
                    is_known[max(index - before, 0) : index + after + 1] = True
            return is_known

        sample = sorted({*spaced(len(clips), sample_size(clips)), *_ends(clips)})
        if len(sample) < len(clips) and not self.is_searched and not among(sample).any():
            return []
        return np.flatnonzero(among(range(len(clips)))).tolist()

    def without(self, indices: Sequence[int]) -> Self:
        kept = np.delete(np.arange(len(self.clips)), indices)
        return dataclasses.replace(self, records=self.clips.only(kept), left_out=indices)

    def _number(self, clips: Clips, index: int) -> str:
        trajectory, frames = clips.locate(index)
        return self.system and f"{self.system}/{trajectory}/{frames[0]}"

    def _digests(self, clips: Clips, indices: Sequence[int]) -> Iterable[tuple[int, str | None]]:
        """What is read is also searched for marks of missing values that nothing declares."""
        dataset, spec = clips.dataset, clips.dataset.spec
        least, greatest = np.full((2, len(spec.outputs)), np.nan, np.float32)
        for index in tqdm(indices, "Comparing", leave=False, delay=3, disable=None):
            trajectory, frames = clips.locate(index)
            pair = dataset.read(
                "variables", trajectory, range(frames[0] - spec.is_forecast, frames.stop)
            )
            target = pair[1] if spec.is_forecast else dataset.truth(trajectory, frames)[0]
            rows = target.reshape(-1, len(least)).T.copy()
            least = np.fmin(least, np.fmin.reduce(rows, 1))
            greatest = np.fmax(greatest, np.fmax.reduce(rows, 1))
            yield index, _digest(pair[0], target)
        contract.check_fills(dataset.main.first.path, spec.outputs, least, greatest, self.accept)


def _digest(latest: np.ndarray, target: np.ndarray) -> str | None:
    """Of an example's values. Flat fields and steady states have none, since others share them."""
    pair = [np.moveaxis(x, -1, 0).reshape(x.shape[-1], -1) for x in (latest, target)]
    pair = [np.fmin(x, np.inf, order="C") + 0 for x in pair]  # one NaN, and one zero
    flat = ((x == x.min(1, keepdims=True)) | np.isinf(x) for x in pair)
    if np.array_equal(pair[0], pair[1]) or all(x.all() for x in flat):
        return None
    return hashlib.sha256(np.concatenate(pair).data).hexdigest()[:16]


def _ends(clips: Clips) -> set[int]:
    """Examples from both ends of each trajectory, or of as many as the size of a sample allows.

    A copy of a trajectory has the same ends, and a series that overlaps another has one of its.
    """
    counts, size = clips.room[clips.room > 0], sample_size(clips)
    stops = np.cumsum(counts)
    chosen = np.linspace(0, len(counts) - 1, min(len(counts), size)).round().astype(int)
    return {
        int(index)
        for i in chosen
        for inward in range(min(counts[i], math.ceil(size / 2 / len(chosen))))
        for index in (stops[i] - counts[i] + inward, stops[i] - 1 - inward)
    }


def _overlap(first: Clips, second: Clips) -> bool:
    """Whether two splits cover some of the same trajectories of a set, or of the same time."""
    if first.dataset is second.dataset:
        a, b = (x.frames or x.trajectories for x in (first, second))
        return a.start < b.stop and b.start < a.stop
    arrays = [x for one in (*first.dataset.main.series, *second.dataset.main.series) for x in one]
    with contextlib.suppress(UsageError):  # their clocks need not be comparable
        if first.frames and second.frames and (every := times.times(arrays)) is not None:
            own, other = np.split(every, [first.dataset.lengths.sum()])
            return bool(own[0] <= other[-1] and other[0] <= own[-1])
    return False


def open_sources(
    name: str,
    root: Place,
    splits: Sequence[str],
    request: FieldSpec,
    accept: Collection[str],
    unroll: int = 1,
    fingerprint: str | None = None,
) -> tuple[list[FieldSource], list[str]]:
    """Opens a run's splits, training first, and returns remarks on them.

    An earlier version pooled some files that are now splits. If only that gives the `fingerprint`
    of a stored run's training data, they are pooled again.
    """

    @functools.cache
    def attempt(pooled: bool) -> tuple[list[FieldSource], list[str]]:
        remarks = ["The files are pooled whatever their names, as when this run began."] * pooled
        training, *others = splitting.open_splits(
            root, splits, request, accept, pooled=pooled, tell=remarks.extend
        )
        parts = [
            dataclasses.replace(training, steps=unroll).checked(),
            *(dataclasses.replace(x, looks_back=True).checked() for x in others),
        ]
        spec, sampled = training.dataset.spec, {}

        def see(index: int, example: Row) -> None:
            latest = latest_frame(example["input"], spec.history, len(spec.variables))
            sampled[index] = _digest(np.asarray(latest), example["target"][0])

        found = survey(training, accept, see)
        first, *rest = (source_of(name, x, found, accept) for x in parts)
        rest = [
            dataclasses.replace(
                x,
                is_searched=_overlap(training, x.clips),
                may_repeat=bool(x.clips.frames) and x.clips.dataset is training.dataset,
            )
            for x in rest
        ]
        return [dataclasses.replace(first, sampled=sampled), *rest], remarks

    for pooled in (False, True) if fingerprint else ():
        with contextlib.suppress(UsageError):
            if attempt(pooled)[0][0].fingerprint == fingerprint:
                return attempt(pooled)
    return attempt(False)


def source_of(name: str, clips: Clips, found: Survey, accept: Collection[str]) -> FieldSource:
    system = name if name in SYSTEMS else ""
    start = (clips.frames or clips.trajectories).start
    fingerprint = f"{len(clips)} examples from {start}, {system or found.digest}"
    channels = clips.dataset.spec.shape[2]
    return FieldSource(
        clips, (), channels, clips.split, fingerprint, survey=found, system=system, accept=accept
    )
