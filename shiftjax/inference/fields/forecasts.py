"""Running a saved model of fields on files."""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from shiftjax import limits
from shiftjax.data.fields import splitting
from shiftjax.data.fields.datasets import READER_SPELLINGS, Dataset
from shiftjax.data.fields.files import series
from shiftjax.data.fields.files.arrays import holdings
from shiftjax.data.fields.opening import open_dataset
from shiftjax.errors import UsageError, check_integer, settings_spelled
from shiftjax.inference.batches import batched, each_output
from shiftjax.inference.fields import films, writing
from shiftjax.inference.inputs import remark
from shiftjax.inference.rollout import advance
from shiftjax.tasks.config_types import names_in
from shiftjax.tasks.regression import ROLLOUT_STEPS, FieldSpec
from shiftjax.weights.description import Saved


class _Job(NamedTuple):
    """One series of an input: the `frames` to make for its `trajectories`, and where they go."""

    dataset: Dataset
    stored: series.Series
    trajectories: range
    frames: range
    arrays: Path
    film: Path | None


def write_forecasts(
    saved: Saved,
    inputs: Sequence[str],
    *,
    batch_size: int,
    output: str | None,
    overwrite: bool,
    steps: int | None,
    start: int | None,
    axes: str | None,
) -> Iterator[dict[str, Any]]:
    """Yields for each series its `input`, its `arrays` and, for an input's first, a `film`.

    The keywords are flags of `shiftjax predict`.
    """
    spec: Any = saved.description.metadata.preprocessing
    if not spec.is_forecast and (steps, start) != (None, None):
        raise UsageError(
            "--steps and --start are for a forecast, and this model has other targets."
        )
    check_integer(
        "--steps", steps := ROLLOUT_STEPS if steps is None else steps, maximum=limits.ROLLOUT
    )
    if "://" in (output := output or "predictions"):
        raise UsageError(f"--output must be a folder on a disk, got {output}.")
    request = dataclasses.replace(spec, axes=names_in(axes) or spec.axes)
    folder, start = Path(output).expanduser(), -1 if start is None else start
    with settings_spelled(READER_SPELLINGS):
        jobs = [job for name in inputs for job in _jobs(name, request, folder, steps, start)]
    _check_paths(jobs, overwrite)

    variables = jax.device_put(saved.read())
    function = functools.partial(jax.jit(saved.description.model.apply), variables)
    folder.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        _carry_out(job, function, batch_size)
        film = job.film and str(job.film)
        yield {"input": job.stored[-1].path, "arrays": str(job.arrays), "film": film}


def _carry_out(job: _Job, function: Callable[..., Any], batch_size: int) -> None:
    """The outputs wait on the disk, and a failure leaves no half-written file."""
    spec = job.dataset.spec
    shape = (len(job.trajectories), len(job.frames), *spec.size, len(spec.outputs))
    with tempfile.TemporaryDirectory(dir=job.arrays.parent, prefix=".partial-") as scratch:
        outputs = np.memmap(Path(scratch, "outputs"), np.float32, "w+", shape=shape)
        (_roll_out if spec.is_forecast else _map_frames)(function, job, outputs, batch_size)
        draft = Path(scratch, job.arrays.name)
        writing.write_arrays(draft, job.dataset, job.stored[0], outputs, _times(job))
        draft.replace(job.arrays)
        if job.film:
            _write_film(job.film, job, outputs)


def _jobs(name: str, request: FieldSpec, folder: Path, steps: int, start: int) -> Iterator[_Job]:
    root = splitting.locate(name, None)
    files = [*itertools.chain(*series.files_by_split(root).values())]
    dataset = open_dataset(files, request, inputs_only=True)
    dataset.check_times(any_step=request.history == 1)  # one frame is a start at any spacing
    for text in dataset.differences(request):
        remark(text)
    spans = itertools.starmap(range, itertools.pairwise(dataset.firsts))
    for stored, trajectories in zip(dataset.main.series, spans, strict=True):
        length, array = int(dataset.lengths[trajectories[0]]), stored[-1]
        latest = start if start >= 0 else length + start
        if not request.history - 1 <= latest < length:
            raise UsageError(
                f"{array.path} has {length} frame(s), and the model needs {request.history} that "
                f"end at frame {latest}. Check --start. {holdings([array])}"
            )
        frames, ending = range(latest + 1, latest + 1 + steps), "forecast"
        if not request.is_forecast:
            frames, ending = range(request.history - 1, length), "prediction"
        place = Path(array.path).relative_to(root.parent if [root] == files else root)
        stem = "_".join([*place.with_suffix("").parts, *Path(array.group).parts, ending])
        film = folder / f"{stem}.gif" if trajectories[0] == 0 else None
        yield _Job(
            dataset,
            stored,
            trajectories,
            frames,
            folder / (stem + writing.suffix_for(dataset)),
            film,
        )


def _check_paths(jobs: Sequence[_Job], overwrite: bool) -> None:
    owners: dict[Path, _Job] = {}
    for job in jobs:
        for path in filter(None, (job.arrays, job.film)):
            if (other := owners.setdefault(path, job)) is not job:
                raise UsageError(
                    f"{other.stored[-1].path} and {job.stored[-1].path} would both be written to "
                    f"{path}. Give each its own --output."
                )
            if path.exists() and not overwrite:
                raise UsageError(f"{path} exists. Choose another --output, or add --overwrite.")


def _roll_out(
    function: Callable[..., Any], job: _Job, outputs: np.ndarray, batch_size: int
) -> None:
    step, size = jax.jit(advance, static_argnames="history"), min(batch_size, len(outputs))
    for rows in batched(range(len(outputs)), size):
        starts = [
            job.dataset.model_input(job.trajectories[row], job.frames.start - 1) for row in rows
        ]
        inputs = np.stack(starts + starts[-1:] * (size - len(rows)))
        for i in range(len(job.frames)):
            inputs, output = step(inputs, function(inputs), job.dataset.spec.history)
            outputs[rows, i] = np.asarray(output)[: len(rows)]


def _map_frames(
    function: Callable[..., Any], job: _Job, outputs: np.ndarray, batch_size: int
) -> None:
    inputs = itertools.starmap(
        job.dataset.model_input, itertools.product(job.trajectories, job.frames)
    )
    rows = outputs.reshape(-1, *outputs.shape[2:])
    for i, output in enumerate(each_output(function, inputs, min(batch_size, len(rows)))):
        rows[i] = output


def _has_truth(job: _Job) -> bool:
    length = job.dataset.lengths[job.trajectories[0]]
    return bool(job.frames.stop <= length) and job.dataset.has_step(job.stored)


def _times(job: _Job) -> np.ndarray | None:
    """The file's own times where it has them, and otherwise those of the model's step."""
    if (known := series.times(job.stored)) is None:
        return None
    if not job.dataset.spec.is_forecast or _has_truth(job):
        return known[job.frames]
    size, unit = series.unit_of(job.stored[0])
    steps = (job.dataset.spec.step, series.step_of(job.stored))
    if (step := next((x[0] for x in steps if x and x[1] == unit), None)) is None:
        return None
    return np.asarray(known[job.frames.start - 1] + step / size * np.arange(1, len(job.frames) + 1))


def _write_film(path: Path, job: _Job, outputs: np.ndarray) -> None:
    """It shows the first trajectory, beside the truth if the file has it."""
    dataset, spec, frames = job.dataset, job.dataset.spec, job.frames[: films.MOST_FRAMES]
    if not spec.is_forecast:
        rows = outputs.reshape(-1, *outputs.shape[2:])[: films.MOST_FRAMES]
        films.write_film(path, {"Model": rows}, spec.outputs, "Example")
        return
    columns = {"Forecast": outputs[0, : len(frames)]}
    if _has_truth(job):
        columns["Truth"] = dataset.truth(0, frames)
    films.write_film(path, columns, spec.outputs, "Step")
