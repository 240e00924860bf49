"""From stored numbers to measurements, by the CF conventions, which most formats follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

ATTRIBUTES = (
    *("scale_factor", "add_offset", "_Unsigned"),
    *("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"),
)
# What netCDF has where nothing was written, without declaring it.
_UNWRITTEN = {"f": 9.969209968386869e36, "int16": -32767, "int32": -2147483647, "uint16": 65535}


def unpacked(stored: np.ndarray, attributes: Mapping[str, Any], fill: float | None) -> np.ndarray:
    """Returns the values with NaN where they are missing. `fill` is one more mark for that.

    xarray would pass over a valid range and netCDF's own mark, and cannot compare before it scales.
    """
    is_packed, is_float = "scale_factor" in attributes, stored.dtype.kind == "f"
    marks = [attributes.get("_FillValue"), attributes.get("missing_value"), fill]
    if "_FillValue" not in attributes and (is_packed or is_float):
        marks.append(_UNWRITTEN.get("f" if is_float else stored.dtype.name))
    missing = ~np.isfinite(stored)
    for mark in (x for x in marks if x is not None):
        with np.errstate(over="ignore"):
            missing |= np.isin(stored, np.asarray(mark, stored.dtype if is_float else float))

    if str(attributes.get("_Unsigned")).lower() == "true" and stored.dtype.kind == "i":
        stored = stored.astype(f"u{stored.dtype.itemsize}")
    values = stored
    if is_packed or "add_offset" in attributes:
        scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        values = stored * np.squeeze(scale).astype(float) + np.squeeze(offset)
    low, high = attributes.get(
        "valid_range", (attributes.get("valid_min"), attributes.get("valid_max"))
    )
    for limit, is_beyond in ((low, np.less), (high, np.greater)):
        if limit is not None:  # it should be a stored number, but some archives give a measurement
            missing |= is_beyond(values if np.asarray(limit).dtype.kind == "f" else stored, limit)
    return np.where(missing, np.nan, values) if missing.any() else values
