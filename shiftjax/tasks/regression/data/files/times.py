"""The times of states, which stay numbers so that any calendar will do, and series of them."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from shiftjax.errors import UsageError
from shiftjax.tasks.regression.data.files.arrays import FROM_PYTHON, Array

# Arrays of one variable that follow each other in time. Each holds the same trajectories.
Series = list[Array]

# A missing state doubles a step.
_LONGEST_STEP = 1.5
_SECONDS = {"nanosecond": 1e-9, "second": 1, "minute": 60, "hour": 3600, "day": 86400}
_EPOCH = "days since 1970-01-01"
_MONTHS = {"month": 1, "year": 12}


def as_numbers(name: Any, x: xr.Variable) -> xr.Variable:
    """Turns a coordinate's dates into CF's numbers: xarray's own, and digits such as 20010131."""
    x = x.load() if x.ndim < 2 else x  # while its file is open
    units, calendar = str(x.attrs.get("units", "")), x.attrs.get("calendar", "standard")
    if units.startswith("day as %Y%m%d") or (  # from CDO, or the monthly means of ERA5
        name == "date" and not units and x.dtype.kind in "iu" and (x.values > 10**7).all()
    ):
        firsts = (f"days since {n // 1e4:04.0f}-{n // 100 % 100:.0f}-1" for n in x.values.flat)
        days = np.reshape([_offset(first, _EPOCH, calendar) for first in firsts], x.shape)
        attrs = {"units": _EPOCH, "calendar": calendar}
        return xr.Variable(x.dims, days + x.values % 100 - 1, attrs)
    coder = xr.coders.CFTimedeltaCoder if x.dtype.kind == "m" else xr.coders.CFDatetimeCoder
    return coder().encode(xr.Variable(x.dims, x.values, x.attrs)) if x.dtype.kind in "MmO" else x


def clock_of(array: Array) -> Any:
    """The name of the coordinate that has the states' times. GRIB's `time` is the run's start."""
    dims, own = array.dims("time"), array.along("time")
    stated = [name for name, x in own.items() if x.attrs.get("standard_name") == "time"]
    dated = [name for name, x in own.items() if dims and " since " in str(x.attrs.get("units"))]
    return next((x for x in (*dims, *stated, "valid_time", "time", "t", *dated) if x in own), None)


def unit_of(coordinate: xr.Variable) -> tuple[float, str]:
    """What a coordinate counts in, as a multiple of a unit, which is a second if it can be."""
    word = _word(coordinate.attrs.get("units", ""))
    return (_SECONDS[word], "second") if word in _SECONDS else (1, word)


def times(series: Sequence[Array]) -> np.ndarray | None:
    """The time of each state, in the units of the first file."""
    clocks = [x.coords[name] for x in series if x.coords and (name := clock_of(x)) is not None]
    if len(clocks) < len(series):
        return None
    parts, common = [], clocks[0].attrs.get("units")
    for array, clock in zip(series, clocks, strict=True):
        values = np.ravel(clock.values).astype(float)
        if (units := clock.attrs.get("units")) != common:
            try:
                sizes = _MONTHS if _word(common) in _MONTHS else _SECONDS
                values *= sizes[_word(units)] / sizes[_word(common)]
                values += _offset(units, common, clock.attrs.get("calendar", "standard"))
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
                raise UsageError(
                    f"{array.path} counts time in {units}, and {series[0].path} in {common}. "
                    f"{FROM_PYTHON}"
                ) from error
        parts.append(values)
    return np.concatenate(parts)


def step_of(series: Sequence[Array]) -> tuple[float, str] | None:
    """The mean time from one state to the next, and its unit."""
    if (moments := times(series)) is None or len(moments) < 2:
        return None
    size, unit = unit_of(series[0].coords[clock_of(series[0])])
    return float(size * np.ptp(moments) / (len(moments) - 1)), unit


def check_steps(series: Sequence[Array]) -> None:
    """Raises unless each state follows the one before it by about the same time."""
    if (moments := times(series)) is None or len(moments) < 2:
        return
    usual = np.median(steps := np.diff(moments))
    odd = (steps <= 0) | (steps > _LONGEST_STEP * usual) | (steps * _LONGEST_STEP < usual)
    if odd.any():
        i = int(np.argmax(odd))
        raise UsageError(
            f"A forecast needs time to rise in even steps, but in {series[0].path} frame {i} is at "
            f"{moments[i]:g} and the next at {moments[i + 1]:g}, where the usual step is "
            f"{usual:g}. Sort the frames, or save each even stretch in a file of its own, or drop "
            "a time coordinate that only labels them."
        )


def joined(arrays: Sequence[Array]) -> list[Series]:
    """Joins arrays whose times go on from one to the next. Any others are series of their own."""
    members = {
        tuple(tuple(x.labels(dim)) for dim in x.dims("trajectory") if x.data.sizes[dim] > 1)
        for x in arrays
    }
    is_apart = len(members) > 1 or any("roles" in x.data.encoding for x in arrays)
    is_apart |= any(x.as_before and x.length("trajectory") > 1 for x in arrays)
    if len(arrays) == 1 or is_apart or (every := times(arrays)) is None:
        return [[x] for x in arrays]
    each = np.split(every, np.cumsum([x.length("time") for x in arrays[:-1]]))
    spans = sorted(zip(each, arrays, strict=True), key=lambda span: span[0][0])
    steps = np.diff(np.concatenate([moments for moments, _ in spans]))
    if (steps <= 0).any():  # such as simulations that all start at zero
        return [[x] for x in arrays]
    series = [[spans[0][1]]]
    for (before, _), (after, array) in itertools.pairwise(spans):
        if after[0] - before[-1] > _LONGEST_STEP * np.median(steps):
            series.append([])
        series[-1].append(array)
    return series


def _word(units: Any) -> str:
    return str(units).partition(" since ")[0].lower().removesuffix("s")


@functools.cache
def _offset(units: str, common: str, calendar: str) -> float:
    """When the count of `units` starts, in the `common` units."""
    if "since" not in units + common:
        return 0
    if _word(common) in _MONTHS:  # xarray decodes no months, which differ in length
        (a, b), (c, d) = (map(int, re.findall(r"\d+", x)[:2]) for x in (units, common))
        return (12 * (a - c) + b - d) / _MONTHS[_word(common)]
    coder = xr.coders.CFDatetimeCoder(use_cftime=True)
    own, theirs = (
        coder.decode(xr.Variable((), 0, {"units": x, "calendar": calendar})).values.item()
        for x in (units, common)
    )
    return float((own - theirs).total_seconds() / _SECONDS[_word(common)])
