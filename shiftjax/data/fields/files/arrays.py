"""An array in a file, as far as it is known without reading it."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

# What an axis can be for, in the order that every array is brought into.
ROLES = ("trajectory", "time", "height", "width", "channel")
_SHOWN = 8


class Axis(NamedTuple):
    """One axis of an array.

    Attributes:
        size: Its length.
        name: What the file calls it, if anything.
        values: Its coordinates.
        attributes: Theirs, such as `units`.
        role: One of `ROLES`, once it is known.
        wraps: Whether it is circular, if the file tells.
    """

    size: int
    name: str = ""
    values: np.ndarray | None = None
    attributes: Mapping[str, Any] = {}
    role: str = ""
    wraps: bool | None = None

    @property
    def descends(self) -> bool:
        """Whether it is an axis of space whose coordinates fall, and which is read backwards."""
        if self.role not in ("height", "width") or self.values is None or self.size < 2:
            return False
        return self.values.dtype.kind in "iuf" and bool(np.median(np.diff(self.values * 1.0)) < 0)

    @property
    def labels(self) -> list[str]:
        """Its coordinates as text, or else its indices."""
        values = range(self.size) if self.values is None else self.values.tolist()
        return [f"{x:g}" if isinstance(x, float) else str(x) for x in values]

    @property
    def rising(self) -> np.ndarray | None:
        """Its coordinates in the order that it is read in, if they are numbers."""
        if self.values is None or self.values.dtype.kind not in "iuf":
            return None
        return self.values[:: -1 if self.descends else 1].astype(float)


class Array(NamedTuple):
    """One array of a file.

    Attributes:
        path: The file.
        library: What reads it.
        place: Where that library finds it.
        name: The variable's name. The one array of a .npy file has none.
        axes: Its axes, as they are stored.
        attributes: Its units, and how it is packed.
        group: The part of the file that it belongs to, where each part is a trajectory.
        beside: Coordinates of one value that are no axis, such as the time of a single frame.
        use: `"variables"` or `"constants"` if the file says which it is among.
    """

    path: str
    library: str
    place: str
    name: str
    axes: tuple[Axis, ...]
    attributes: Mapping[str, Any] = {}
    group: str = ""
    beside: tuple[Axis, ...] = ()
    use: str = ""

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def units(self) -> str:
        return str(self.attributes.get("units", ""))

    def axis(self, role: str) -> Axis | None:
        moments = (
            x for x in self.beside if role == "time" and x.name in ("time", "valid_time", "t")
        )
        return next(itertools.chain((x for x in self.axes if x.role == role), moments), None)

    def length(self, role: str) -> int:
        return math.prod(axis.size for axis in self.axes if axis.role == role)

    def __str__(self) -> str:
        sizes = (f"{axis.name} {axis.size}".lstrip() for axis in self.axes)
        return f"{self.name or 'an array'} ({', '.join(sizes)})"


def coincide(first: np.ndarray, second: np.ndarray) -> bool:
    """Tells whether two coordinates agree to a hundredth of a step."""
    return np.allclose(first, second, rtol=0, atol=np.ptp(second) / len(second) / 100)


def descending(axes: Iterable[Axis]) -> tuple[int, ...]:
    """The places of the axes that are read backwards."""
    return tuple(i for i, axis in enumerate(axes) if axis.descends)


def holdings(arrays: Iterable[Array]) -> str:
    """Says what files hold, largest first, for the end of a message."""
    named = {x.name: str(x) for x in sorted(arrays, key=lambda x: -x.size)}
    return f"It holds {listed(named.values()) or 'no array of real numbers'}."


def listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:_SHOWN]) + f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
