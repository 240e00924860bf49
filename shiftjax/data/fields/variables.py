"""One variable over all the files that hold it, and choosing variables by name."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from shiftjax.data.fields.files import axes, packing
from shiftjax.data.fields.files.arrays import (
    ROLES,
    Array,
    Axis,
    coincide,
    descending,
    holdings,
    listed,
)
from shiftjax.data.fields.files.formats import Reader
from shiftjax.data.fields.files.series import Series, joined
from shiftjax.errors import UsageError

_FLOAT32 = np.finfo(np.float32)


@dataclasses.dataclass(frozen=True)
class Variable:
    """Some channels of one variable.

    Attributes:
        series: Its arrays. A variable with one series, such as orography, may serve many.
        chosen: Which of its channels are meant.
    """

    series: Sequence[Series]
    chosen: range

    @property
    def first(self) -> Array:
        return self.series[0][0]

    @property
    def names(self) -> list[str]:
        return [channel_names(self.first)[i] for i in self.chosen]

    @property
    def extents(self) -> list[tuple[int, int]]:
        """The trajectories and the frames of each series."""
        return [(x[0].length("trajectory"), sum(y.length("time") for y in x)) for x in self.series]

    def read(
        self, reader: Reader, number: int, trajectory: int, frames: range, fill: float | None
    ) -> np.ndarray:
        """Returns `(time, height, width, channel)`, with length one where it has no such axis."""
        series = self.series[number if len(self.series) > 1 else 0]
        lengths = [x.length("time") for x in series]
        if sum(lengths) == 1:
            return self._piece(reader, series[0], trajectory, slice(0, 1), fill)
        spans = itertools.pairwise([0, *itertools.accumulate(lengths)])
        pieces = [
            self._piece(
                reader, x, trajectory, slice(max(frames.start - a, 0), frames.stop - a), fill
            )
            for x, (a, b) in zip(series, spans, strict=True)
            if a < frames.stop and frames.start < b
        ]
        return np.concatenate(pieces)

    def _piece(
        self, reader: Reader, array: Array, trajectory: int, frames: slice, fill: float | None
    ) -> np.ndarray:
        roles = [axis.role for axis in array.axes]
        chosen = slice(self.chosen.start, self.chosen.stop)
        index = {"time": frames}
        if array.length("trajectory") > 1:
            index["trajectory"] = slice(trajectory, trajectory + 1)
        if roles.count("channel") == 1:  # the other levels need not be read
            index["channel"], chosen = chosen, slice(None)
        stored = reader.read(array, tuple(index.get(role, slice(None)) for role in roles))
        stored = np.flip(stored, descending(array.axes))
        stored = stored.transpose(np.argsort(list(map(ROLES.index, roles)), kind="stable"))
        space = array.length("height"), array.length("width")
        count = stored.shape[roles.count("trajectory")] if "time" in roles else 1
        stored = stored.reshape(count, *space, -1)[..., chosen]
        return _as_float32(packing.unpacked(stored, array.attributes, fill), array)


def channel_names(array: Array) -> list[str]:
    """`u` for a variable of one channel, and `T_850` or `velocity_0` for one of several."""
    own = [x for x in array.axes if x.role == "channel" and (x.size > 1 or x.values is not None)]
    parts = itertools.product(*([array.name],) * bool(array.name), *(x.labels for x in own))
    return ["_".join(part) or "0" for part in parts]


def by_name(arrays: Sequence[Array]) -> dict[str, list[Array]]:
    """Files that hold one name at different levels hold different variables, such as `z_500`."""
    levels = collections.defaultdict(set)
    for array in arrays:
        levels[array.name].add(axes.levels_of(array))
    named = collections.defaultdict(list)
    for array in arrays:
        is_apart = len(levels[array.name]) > 1 and len(array.axes) > 1
        name = "_".join([array.name, *axes.levels_of(array) * is_apart])
        named[name].append(array._replace(name=name))
    return dict(named)


def choose(
    names: Sequence[str], named: Mapping[str, Sequence[Array]], held: Sequence[Array], setting: str
) -> list[Variable]:
    """Finds variables, or single channels of them. `held` is all that the files hold."""
    channels = {
        label: (name, range(i, i + 1))
        for name, arrays in named.items()
        for i, label in enumerate(channel_names(arrays[0]))
    }
    whole = {name: (name, range(x[0].length("channel"))) for name, x in named.items()}
    places: list[tuple[str, range]] = []
    for wanted in names:
        if (place := (channels | whole).get(wanted)) is None:
            is_held = any(x.name == wanted for x in held)
            cause = f"Cannot tell the axes of {wanted!r}" if is_held else f"Found no {wanted!r}"
            raise UsageError(
                f"{cause} in {held[0].path}. Check `{setting}`. {holdings(held)} Its channels are "
                f"{listed(channels)}."
            )
        if places and (places[-1][0], places[-1][1].stop) == (place[0], place[1].start):
            place = place[0], range(places.pop()[1].start, place[1].stop)  # one read serves both
        places.append(place)
    return [Variable(_series(named[name]), chosen) for name, chosen in places]


def _series(arrays: Sequence[Array]) -> list[Series]:
    for array in arrays:
        if difference := _difference(array, arrays[0]):
            raise UsageError(
                f"{array.path} holds {array}, and {arrays[0].path} holds {arrays[0]}. All files "
                f"need the same {difference}."
            )
    return joined(arrays)


def _difference(array: Array, first: Array) -> str | None:
    for role in ("height", "width"):
        own, theirs = (x.axis(role) or Axis(1) for x in (array, first))
        if own.size != theirs.size:
            return "grid"
        # Simulations may differ in the size of their domain, but there is one globe.
        is_fixed = axes.is_latitude(first.axis("height") or Axis(1))
        if (
            is_fixed
            and own.rising is not None
            and theirs.rising is not None
            and not coincide(own.rising, theirs.rising)
        ):
            return f"values of {own.name}"
    if len(units := {first.units, array.units} - {""}) > 1:
        return f"units, and these have {' and '.join(sorted(units))}"
    return "channels" if channel_names(array) != channel_names(first) else None


def _as_float32(values: np.ndarray, array: Array) -> np.ndarray:
    if values.dtype.itemsize > 4 and (large := values[np.abs(values) > _FLOAT32.max]).size:
        raise UsageError(
            f"{array.path} has {large[0]:g} in {array}, which float32 cannot hold. Save it in "
            "other units, or name that value with `fill_value` if it marks what is missing."
        )
    return values.astype(np.float32)
