"""From stored numbers to measurements with units. xarray decodes, and this adds what it omits."""

import collections
import re
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from shiftjax.errors import UsageError
from shiftjax.tasks.regression.data.files.arrays import UNWRITTEN

_RANGE = ("valid_range", "valid_min", "valid_max")
NUMBERS = ("scale_factor", "add_offset", "_FillValue", "missing_value", *_RANGE)
_CODES = {"missing_value", "scale_factor", "_Unsigned"}  # all that is left for xarray to act on
# What netCDF has in a packed variable where nothing was written, without declaring it.
_UNWRITTEN = {"int16": -32767, "int32": -2147483647, "uint16": 65535}
# The spellings of each unit, in lower case. A pure number has no symbol.
_SPELLINGS = {
    "k": "(deg)?(k|kelvins?)",
    "c": "(deg)?(c|celsius|centigrade)",
    "m": "met(er|re)s?|gpm",
    "s": "sec(ond)?s?",
    "d": "days?",
    "pa": "pascals?",
    "hpa": "mb|m(illi)?bars?",
    "%": "percent",
    "": "1|~|(dimension|unit)less|fraction|none",
}


def decoded(stored: Mapping[Any, xr.Variable], path: str, fill: float | None) -> dict[Any, Any]:
    """Unpacks on demand. `fill` is one more mark for what is missing. Times stay numbers."""
    numbers = {k: x for k, x in stored.items() if x.dtype.kind in "iuf"}
    for name, x in numbers.items():
        x.attrs |= {k: _numbers(x.attrs[k], k, path) for k in NUMBERS if k in x.attrs}
        _limit(x)
        _mark(x, fill, is_axis=name in x.dims)
    if not (coded := {k: x for k, x in numbers.items() if _CODES.intersection(x.attrs)}):
        return dict(stored)
    with warnings.catch_warnings(action="ignore"):  # of several marks
        options: Any = dict.fromkeys(("decode_times", "decode_timedelta", "decode_coords"), False)
        return {**stored, **xr.decode_cf(xr.Dataset(coded), **options).variables}


def _numbers(value: Any, key: str, path: str) -> np.ndarray:
    if not isinstance(value, str):
        return np.ravel(value)
    try:
        words = re.findall(r"[^\s,\[\]]+", value) or [value]
        return np.array([int(x) if x.lstrip("-").isdigit() else float(x) for x in words])
    except ValueError:
        raise UsageError(f"{path} has the {key} {value!r}, which is no number.") from None


def _as_meant(numbers: np.ndarray, x: xr.Variable) -> np.ndarray:
    """An unsigned variable's attributes are stored with a sign, as its values are."""
    stored = np.dtype(x.encoding.get("dtype", x.dtype))
    if str((x.encoding | x.attrs).get("_Unsigned")).lower() == "true" and stored.kind == "i":
        return np.where(numbers < 0, numbers + 2.0 ** (8 * stored.itemsize), numbers)
    return numbers


def _limit(x: xr.Variable) -> None:
    """Puts the valid range into the encoding, as measurements."""
    given = [x.attrs[key] for key in _RANGE if key in x.attrs]
    if not given or "dtype" not in x.encoding:  # it has been computed, and may have left its range
        return
    known, stored = x.encoding | x.attrs, np.dtype(x.encoding["dtype"])
    ends = known.get("valid_min", [-np.inf]), known.get("valid_max", [np.inf])
    limits = np.array(known.get("valid_range", np.concatenate(ends)), float)
    # It should be in stored numbers, but some archives give measurements.
    is_stored = given[0].dtype.kind != "f" or not {"scale_factor", "add_offset"} & known.keys()
    if is_stored and x.dtype == np.int8 and (127 < limits[1] < 256 or limits[1] < 0 <= limits[0]):
        x.attrs["_Unsigned"] = str(not -np.inf < limits[0] < 0)  # classic netCDF has no such byte
    if is_stored:
        limits = _as_meant(limits, x) + np.array([-0.5, 0.5]) * (stored.kind != "f")
        limits = np.sort(limits * known.get("scale_factor", 1) + known.get("add_offset", 0))
    x.encoding["limits"] = tuple(limits)


def _mark(x: xr.Variable, fill: float | None, *, is_axis: bool) -> None:
    """Gathers every mark in one attribute, and has values unpacked in double precision."""
    attrs, is_float = x.attrs, x.dtype.kind == "f"
    unwritten = [UNWRITTEN if is_float else _UNWRITTEN.get(x.dtype.name, np.nan)]
    marks = [*attrs.pop("_FillValue", unwritten * ("scale_factor" in attrs))]
    marks += [*attrs.pop("missing_value", ()), *[fill] * (fill is not None)]
    if "_Unsigned" in attrs:
        attrs["_Unsigned"] = str(attrs["_Unsigned"]).lower()
    if not (is_axis or all(map(np.isnan, marks))):
        x.encoding.pop("missing_value", None)
        with np.errstate(over="ignore"):
            attrs["missing_value"] = _as_meant(np.array(marks, x.dtype if is_float else float), x)
    if {"scale_factor", "add_offset"} & attrs.keys():
        for key, neutral in {"scale_factor": 1, "add_offset": 0}.items():
            attrs[key] = np.float64(attrs.get(key, [neutral])[0])


def is_same_unit(first: str, second: str) -> bool:
    """Tells whether two units agree as far as they are stated, as m/s and m s**-1 do."""

    def powers(units: str) -> dict[str, int]:
        plain = unicodedata.normalize("NFKC", units).lower().replace("(0 - 1)", "1")
        plain = re.sub(
            r"°|\bdeg(rees?)?[ _]?", "deg", plain.replace(" per ", "/").replace("−", "-")
        )
        found: collections.Counter[str] = collections.Counter()
        for i, part in enumerate(re.sub(r"\*\*|[\^_()\[\]{}]", "", plain).split("/")):
            for word, power in re.findall(r"([^\s\d.·*-]+|[\d.]*\d)(-?\d+)?", part):
                symbol = next((x for x, y in _SPELLINGS.items() if re.fullmatch(y, word)), word)
                found[symbol] += int(power or 1) * (-1 if i else 1)
        return {symbol: power for symbol, power in found.items() if symbol and power}

    return first == second or not (first and second) or powers(first) == powers(second)
