"""The HDF5 layouts of The Well and of PDEBench, which need no settings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shiftjax.data.fields.files.arrays import Array, Axis
from shiftjax.errors import UsageError


def the_well(path: str, file: Any) -> Iterator[Array]:
    """Yields the fields and the scalars. Space keeps its stored order, as their users have it."""
    dimensions, names = file["dimensions"], _texts(file["dimensions"].attrs["spatial_dims"])
    if len(names) > 2:
        raise UsageError(
            f"{path} has {len(names)} dimensions of space, and models take one or two."
        )
    periodic = {
        name
        for condition in file.get("boundary_conditions", {}).values()
        if _texts(condition.attrs["bc_type"])[0].lower() == "periodic"
        for name in _texts(condition.attrs["associated_dims"])
    }
    space = [
        Axis(0, name, _coordinate(dimensions[name]), role=role, wraps=name in periodic)
        for name, role in zip(names, ("height", "width")[-len(names) :], strict=True)
    ]
    time = Axis(0, "time", _coordinate(dimensions["time"]), role="time")

    for group, order in {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2, "scalars": None}.items():
        for name, stored in file.get(group, {}).items():
            varies = {x: stored.attrs.get(f"{x}_varying", True) for x in ("sample", "time", "dim")}
            axes = [Axis(0, "trajectory", role="trajectory")] * bool(varies["sample"])
            axes += [time] * bool(varies["time"])
            if order is not None:
                # An axis that a field does not vary along has length one, or is left out.
                is_full = stored.ndim >= len(axes) + len(space) + order
                kept = np.broadcast_to(varies["dim"], len(space)) | is_full
                axes += [axis for axis, keeps in zip(space, kept, strict=True) if keeps]
            labels = np.array(names)
            axes += [Axis(0, f"component{i or ''}", labels, role="channel") for i in range(2)]
            use = "" if order is None else "variables" if varies["time"] else "constants"
            if stored.shape:
                yield Array(path, "hdf5", stored.name, name, _sized(axes, stored), use=use)


def pdebench_axes(stored: Any) -> tuple[Axis, ...] | None:
    """Returns the axes of a field that has PDEBench's coordinates beside it."""
    group = stored.parent
    if "t-coordinate" in group:
        pattern, axes = "{}-coordinate", [Axis(0, "trajectory", role="trajectory")]
    elif "grid/t" in group:  # a group for each trajectory, with channels last
        pattern, axes = "grid/{}", []
    else:
        return None
    names = [name for name in "xyz" if pattern.format(name) in group]
    if not 1 <= len(names) <= 2 or stored.ndim - len(axes) - len(names) not in (1, 2):
        return None
    for name, role in zip(
        ["t", *names], ["time", *("height", "width")[-len(names) :]], strict=True
    ):
        axes.append(Axis(0, name, group[pattern.format(name)][:], role=role))
    return _sized([*axes, Axis(0, "channel", role="channel")], stored)


def _sized(axes: list[Axis], stored: Any) -> tuple[Axis, ...]:
    """Fits the first of these axes to an array. PDEBench often has one time more than frames."""

    def sized(axis: Axis, size: int) -> Axis:
        values = (
            None if axis.values is None else axis.values[: size if axis.role == "time" else None]
        )
        return axis._replace(size=size, values=values if np.size(values) == size else None)  # type: ignore[arg-type]

    return tuple(map(sized, axes, stored.shape))


def _coordinate(stored: Any) -> np.ndarray | None:
    return np.asarray(stored[:]) if stored.ndim == 1 else None


def _texts(values: Any) -> list[str]:
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(values)]
