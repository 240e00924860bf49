"""Running a saved model of fields on files."""

import functools
import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from shiftjax import limits, writing
from shiftjax.errors import UsageError, check_integer
from shiftjax.inference.batches import batched, each_output, finite
from shiftjax.inference.rollout import ROLLOUT_STEPS, advance, latest_frame
from shiftjax.log import warn
from shiftjax.preprocessing import FieldSpec
from shiftjax.settings.in_memory import InMemory
from shiftjax.settings.kinds import names_in
from shiftjax.tasks.regression.data import contract, splitting
from shiftjax.tasks.regression.data.datasets import Dataset
from shiftjax.tasks.regression.data.files import series, times
from shiftjax.tasks.regression.data.files.arrays import holdings, listed
from shiftjax.tasks.regression.data.files.formats import Place
from shiftjax.tasks.regression.data.opening import open_dataset
from shiftjax.tasks.regression.predict import films, layout
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Saved
from shiftjax.weights.loading import open_saved


class _Job(NamedTuple):
    """One series of an input, and the `frames` to make for its `trajectories`."""

    dataset: Dataset
    trained: FieldSpec
    stored: series.Series
    trajectories: range
    frames: range

    @property
    def shape(self) -> tuple[int, ...]:
        spec = self.dataset.spec
        return len(self.trajectories), len(self.frames), *spec.size, len(spec.outputs)

    @property
    def has_truth(self) -> bool:
        length = self.dataset.lengths[self.trajectories[0]]
        return bool(self.frames.stop <= length) and contract.has_step(self.stored, self.trained)


class _Paths(NamedTuple):
    arrays: Path
    film: Path | None


def predict(
    source: str | os.PathLike[str],
    data: xr.Dataset,
    *,
    steps: int | None = None,
    start: int | None = None,
    batch_size: int = 32,
    axes: str | Sequence[str] | None = None,
    fill_value: float | None = None,
    accept: str | Sequence[str] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Returns what `shiftjax predict` would write for a Dataset of fields.

    The keywords are that command's flags, and `options` are those of `load`.
    """
    if not isinstance(data, xr.Dataset):
        raise UsageError(f"Expected an xarray.Dataset, got {type(data).__name__}.")
    check_integer("batch_size", batch_size, maximum=limits.BATCH)
    saved = adapt(open_saved(source), options)
    if not isinstance(saved.description.metadata.preprocessing, FieldSpec):
        raise UsageError(f"{source} is for {saved.description.task}, and no model of fields.")
    (job,) = _jobs(saved, [InMemory.of(data)], steps, start, axes, fill_value, accept)
    outputs = np.empty(job.shape, np.float32)
    _run(_function_of(saved), job, outputs, batch_size)
    result = _laid_out(job, outputs).assign_attrs(source=writing.SIGNATURE)
    dates = [k for k in result.coords if k in data.coords and data[k].dtype.kind in "MmO"]
    decoded = xr.decode_cf(result.coords.to_dataset()[dates], decode_timedelta=True)
    return result.assign_coords({name: decoded.variables[name] for name in dates})


def write_forecasts(
    saved: Saved,
    inputs: Sequence[str],
    *,
    batch_size: int,
    output: str,
    overwrite: bool,
    **flags: Any,
) -> Iterator[dict[str, Any]]:
    """Yields for each series its `input`, its `arrays` and, for an input's first, a `film`.

    The keywords are flags of `shiftjax predict`.
    """
    folder, planned, read = writing.on_disk(output), [], []
    for name in inputs:
        root: Any = splitting.locate(name, None)
        files: list[Any] = [*itertools.chain(*series.files_by_split(root).values())]
        read += files
        base = root.parent if [root] == files else root
        planned += [(x, _paths(x, base, folder)) for x in _jobs(saved, files, **flags)]
    writing.check(_distinct(planned), overwrite=overwrite, inputs=read)

    function = _function_of(saved)
    for job, paths in planned:
        _carry_out(job, paths, function, batch_size, overwrite)
        film = paths.film and str(paths.film)
        yield {"input": job.stored[-1].path, "arrays": str(paths.arrays), "film": film}


def _function_of(saved: Saved) -> Callable[..., Any]:
    return functools.partial(jax.jit(saved.description.model.apply), jax.device_put(saved.read()))


def _carry_out(
    job: _Job, paths: _Paths, function: Callable[..., Any], batch_size: int, overwrite: bool
) -> None:
    """The outputs wait on the disk, since they may not fit in memory."""
    with writing.whole(*filter(None, paths), overwrite=overwrite) as (arrays, *film):
        if (needed := 2 * 4 * np.prod(job.shape)) > shutil.disk_usage(arrays.parent).free:
            raise UsageError(
                f"Writing {paths.arrays} needs {needed / 1e6:,.1f} MB, and the disk is too full."
            )
        # A mapped file that finds no room, as under a quota, kills the process without a word.
        with arrays.with_suffix(".outputs").open("w+b") as file:
            frame = np.zeros(job.shape[2:], np.float32).data
            file.writelines(itertools.repeat(frame, job.shape[0] * job.shape[1]))
            outputs = np.memmap(file, np.float32, "r+", shape=job.shape)
        _run(function, job, outputs, batch_size)
        if film:
            _write_film(film[0], job, outputs)
        layout.write(arrays, _laid_out(job, outputs))
        del outputs  # on a network's disk, an open file would keep its folder from being deleted


def _jobs(
    saved: Saved,
    files: Sequence[Place],
    steps: int | None,
    start: int | None,
    axes: Any,
    fill_value: float | None,
    accept: Any,
) -> Iterator[_Job]:
    spec: FieldSpec = saved.description.metadata.preprocessing
    if not spec.is_forecast and (steps, start) != (None, None):
        raise UsageError(
            "`steps` and `start` are for a forecast, and this model has other targets."
        )
    steps, start = ROLLOUT_STEPS if steps is None else steps, -1 if start is None else start
    check_integer("`steps`", steps, maximum=limits.ROLLOUT)
    dataset = open_dataset(files, spec.for_files(axes, fill_value), inputs_only=True)
    # One frame is a start at any spacing.
    accepted = [*(names_in(accept) or ()), *["step"] * (spec.history == 1)]
    for text in contract.check(dataset, spec, accepted, start):
        warn(text)
    if dataset.unused:
        warn(f"The model has no use for {listed(dataset.unused)}.")
    spans = itertools.starmap(range, itertools.pairwise(dataset.firsts))
    for stored, trajectories in zip(dataset.main.series, spans, strict=True):
        length, array = int(dataset.lengths[trajectories[0]]), stored[-1]
        latest = start if start >= 0 else length + start
        if not spec.history - 1 <= latest < length:
            raise UsageError(
                f"{array.path} has {length} frame(s), and the model needs {spec.history} that "
                f"end at frame {latest}. Check `start`. {holdings([array])}"
            )
        ends = (latest + 1, latest + 1 + steps) if spec.is_forecast else (spec.history - 1, length)
        yield _Job(dataset, spec, stored, trajectories, range(*ends))


def _paths(job: _Job, base: Path, folder: Path) -> _Paths:
    array, ending = job.stored[-1], "forecast" if job.trained.is_forecast else "prediction"
    place = Path(array.path).relative_to(base).with_suffix("")
    stem = "_".join([*place.parts, *Path(array.group).parts, ending])
    film = folder / f"{stem}.gif" if job.trajectories[0] == 0 else None
    return _Paths(folder / (stem + layout.suffix_for(job.dataset)), film)


def _distinct(planned: Sequence[tuple[_Job, _Paths]]) -> list[Path]:
    """Lists the files to be written, and raises if two jobs have one."""
    owners: dict[Path, _Job] = {}
    for job, paths in planned:
        for path in filter(None, paths):
            if (other := owners.setdefault(path, job)) is not job:
                raise UsageError(
                    f"{other.stored[-1].path} and {job.stored[-1].path} would both be written to "
                    f"{path}. Give each its own `output`."
                )
    return list(owners)


def _run(function: Callable[..., Any], job: _Job, outputs: np.ndarray, batch_size: int) -> None:
    (_roll_out if job.trained.is_forecast else _map_frames)(function, job, outputs, batch_size)


def _roll_out(
    function: Callable[..., Any], job: _Job, outputs: np.ndarray, batch_size: int
) -> None:
    step, size = jax.jit(advance, static_argnames="history"), min(batch_size, len(outputs))
    for rows in batched(range(len(outputs)), size):
        starts = [
            job.dataset.model_input(job.trajectories[row], job.frames.start - 1) for row in rows
        ]
        inputs = np.stack(starts + starts[-1:] * (size - len(rows)))
        is_known = np.isfinite(latest_frame(inputs, job.trained.history, outputs.shape[-1]))
        for i in range(len(job.frames)):
            inputs, output = step(inputs, function(inputs), job.trained.history)
            if not np.isfinite(frames := np.asarray(output))[is_known].all():
                raise UsageError(
                    f"The forecast of {job.stored[-1].path} overflows at step {i + 1}. Ask for "
                    "fewer steps, or train the model with a longer unroll."
                )
            outputs[rows, i] = frames[: len(rows)]


def _map_frames(
    function: Callable[..., Any], job: _Job, outputs: np.ndarray, batch_size: int
) -> None:
    inputs = itertools.starmap(
        job.dataset.model_input, itertools.product(job.trajectories, job.frames)
    )
    rows = outputs.reshape(-1, *outputs.shape[2:])
    for i, output in enumerate(each_output(function, inputs, min(batch_size, len(rows)))):
        rows[i] = finite(output, job.stored[-1].path)


def _laid_out(job: _Job, outputs: np.ndarray) -> xr.Dataset:
    first = frame = job.frames.start - job.trained.is_forecast
    for array in job.stored:
        if frame < array.length("time"):
            break
        frame -= array.length("time")
    return layout.lay_out(job.dataset, job.trained, (array, frame), outputs, _elapsed(job, first))


def _elapsed(job: _Job, first: int) -> tuple[np.ndarray, str] | None:
    """By the file's own times where it has them, and otherwise by the model's step."""
    if (known := times.times(job.stored)) is None:
        return None
    size, unit = times.unit_of(job.stored[0].coords[times.clock_of(job.stored[0])])
    if not job.trained.is_forecast or job.has_truth:
        return (known[job.frames] - known[first]) * size, unit
    steps = (job.trained.step, times.step_of(job.stored))
    step = next((x[0] for x in steps if x and x[1] == unit), None)
    return None if step is None else (step * np.arange(1, len(job.frames) + 1), unit)


def _write_film(path: Path, job: _Job, outputs: np.ndarray) -> None:
    """It shows the first trajectory, beside the truth if the file has it."""
    dataset, spec, frames = job.dataset, job.dataset.spec, job.frames[: films.MOST_FRAMES]
    if not spec.is_forecast:
        rows = outputs.reshape(-1, *outputs.shape[2:])[: films.MOST_FRAMES]
        films.write_film(path, {"Model": rows}, spec.outputs, "Example")
        return
    columns = {"Forecast": outputs[0, : len(frames)]}
    if job.has_truth:
        columns["Truth"] = dataset.truth(0, frames)
    films.write_film(path, columns, spec.outputs, "Step")
