"""One variable over all the files that hold it, and choosing variables by name."""

import bisect
import collections
import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from shiftjax.errors import UsageError
from shiftjax.tasks.regression.data.files import axes, grids
from shiftjax.tasks.regression.data.files.arrays import SPACE, Array, holdings, listed
from shiftjax.tasks.regression.data.files.series import Series, joined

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


@dataclasses.dataclass(frozen=True, eq=False)
class Variable:
    """Some channels of one variable.

    Attributes:
        series: Its arrays. A variable with one series, such as orography, may serve many.
        chosen: Which of its channels are meant.
    """

    series: Sequence[Series]
    chosen: slice

    @property
    def first(self) -> Array:
        return self.series[0][0]

    @property
    def names(self) -> list[str]:
        return self.first.channels[self.chosen]

    @functools.cached_property
    def extents(self) -> list[tuple[int, int]]:
        """The trajectories and the frames of each series."""
        return [(x[0].length("trajectory"), sum(y.length("time") for y in x)) for x in self.series]

    @functools.cached_property
    def starts(self) -> list[list[int]]:
        """For each series, the first frame of each array, and then the number of all."""
        return [[0, *itertools.accumulate(y.length("time") for y in x)] for x in self.series]

    def read(self, number: int, trajectory: int, frames: range) -> np.ndarray:
        """Returns `(time, height, width, channel)`, with length one where it has no such axis."""
        number %= len(self.series)
        series, starts = self.series[number], self.starts[number]
        frames = frames if starts[-1] > 1 else range(1)
        pieces = []
        for i in range(bisect.bisect(starts, frames[0]) - 1, bisect.bisect(starts, frames[-1])):
            own = slice(max(frames.start - starts[i], 0), frames.stop - starts[i])
            pieces.append(series[i].read(trajectory, own, self.chosen))
        return np.concatenate(pieces)


def by_name(arrays: Sequence[Array]) -> dict[str, list[Array]]:
    """Files that hold one name at different levels hold different variables, such as `z_500`."""
    named: dict[str, list[Array]] = {}
    levels = {x: axes.levels_of(x) * (x.data.ndim > 1) for x in arrays}
    counts = collections.Counter(name for name, _ in {(x.name, levels[x]) for x in arrays})
    for array in arrays:
        name = "_".join([array.name, *(x for _, x in levels[array] if counts[array.name] > 1)])
        named.setdefault(name, []).append(dataclasses.replace(array, name=name))
    return named


def choose(
    names: Sequence[str], named: Mapping[str, Sequence[Array]], held: Sequence[Array], setting: str
) -> list[Variable]:
    """Finds variables, or single channels of them. `held` is all that the files hold."""
    whole = {name: (name, 0, x.length("channel")) for name, (x, *_) in named.items()}
    channels = {y: (x, i, i + 1) for x in named for i, y in enumerate(named[x][0].channels)}
    places: list[tuple[str, int, int]] = []
    for wanted in names:
        if (place := whole.get(wanted, channels.get(wanted))) is None:
            is_held = any(x.name == wanted for x in held)
            cause = f"Cannot tell the axes of {wanted!r}" if is_held else f"Found no {wanted!r}"
            raise UsageError(
                f"{cause} in {held[0].path}. Check `{setting}`. {holdings(held)} Its channels are "
                f"{listed(channels)}."
            )
        is_next = places and places[-1][::2] == place[:2]  # then one read serves both
        places.append((*places.pop()[:2], place[2]) if is_next else place)
    return [Variable(joined(named[name]), slice(start, stop)) for name, start, stop in places]


def aligned(variable: Variable, grid: object) -> Variable:
    """Lays every file of a variable on the grid, or raises if they differ from each other."""
    series = [[grids.aligned(x, grid) for x in one] for one in variable.series]
    first, *others = itertools.chain(*series)
    # Simulations may differ in the size of their domain, but there is one globe.
    fixed = SPACE if grids.points(first, "height")[1] == "latitude" else ()
    for array in others:
        if any(array.length(role) != first.length(role) for role in SPACE):
            need = "grid"
        elif moved := [role for role in fixed if not grids.has_points(array, first, role)]:
            need = f"values of {array.dims(moved[0])[0]}"
        elif not is_same_unit(array.units, first.units):
            need = f"units, and these have {' and '.join(sorted([array.units, first.units]))}"
        elif not (need := "channels" * (array.channels != first.channels)):
            continue
        raise UsageError(
            f"{array.path} holds {array}, and {first.path} holds {first}. All files need the same "
            f"{need}."
        )
    return Variable(series, variable.chosen)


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
