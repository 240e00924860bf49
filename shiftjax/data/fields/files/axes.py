"""What each axis of an array is for: by the settings, by its name, or by the usual order."""

import itertools
from collections.abc import Sequence

import numpy as np

from shiftjax.data.fields.files.arrays import ROLES, Array, Axis, holdings
from shiftjax.errors import UsageError, unknown

_LATITUDE, _LONGITUDE = ("lat", "latitude"), ("lon", "long", "longitude")
_WORDS = {
    "trajectory": (
        *("trajectory", "trajectories", "traj", "sample", "samples", "batch", "run", "simulation"),
        *("member", "member_id", "ens", "ensemble", "realization", "number"),
    ),
    "time": ("time", "t", "times", "valid_time", "step", "frame"),
    "height": ("height", "y", "row", "rows", *_LATITUDE),
    "width": ("width", "x", "column", "columns", "length", *_LONGITUDE),
    "channel": (
        *("channel", "channels", "component", "variable", "field", "band"),
        *("level", "lev", "plev", "pressure", "pressure_level", "isobaricinhpa", "depth", "z"),
        *("sigma", "hybrid", "levels"),
    ),
}
_ROLE_OF = {word: role for role, words in _WORDS.items() for word in words}
_CF_AXES = {"T": "time", "Y": "height", "X": "width", "Z": "channel"}
_SMALLEST_SIDE = 8
# The axes that an array without names may lack beside a larger one, likeliest first.
_LACKING = [
    (*leading, *channel)
    for leading in ((), ("time",), ("trajectory", "time"))
    for channel in ((), ("channel",))
]


def with_roles(arrays: Sequence[Array], given: Sequence[str] | None) -> list[Array]:
    """Returns those of a file's arrays whose axes are understood. The largest must be."""
    for word in given or ():
        if word.lower() not in _ROLE_OF:
            raise UsageError(f"{unknown('axis', word, _ROLE_OF, listed=ROLES)} Check `axes`.")
    by_size = sorted(arrays, key=lambda x: -x.size)
    # A file knows its axes better than a setting that may have been made for another.
    main = _as_named(by_size[0]) or (_as_given(by_size, given) if given else _as_usual(by_size[0]))
    if main is None:
        wrong = f", which are not ({', '.join(given)})" if given else ""
        raise UsageError(
            f"Cannot tell the axes of {by_size[0].path}{wrong}. {holdings(arrays)} Name them in "
            f"order with `axes`, from: {', '.join(ROLES)}."
        )
    fitted = (main if x.place == main.place else _beside(x, main) for x in arrays)
    return [x for x in fitted if x is not None]


def oriented(array: Array, space: Sequence[str] | None) -> Array:
    """Gives the height and the width to the axes that had these names in training."""
    if not space or len(set(space)) < 2 or space_of(array) != tuple(reversed(space)):
        return array
    other = {"height": "width", "width": "height"}
    return array._replace(
        axes=tuple(x._replace(role=other.get(x.role, x.role)) for x in array.axes)
    )


def space_of(array: Array) -> tuple[str, ...]:
    """The names of the height and the width."""
    return tuple((array.axis(role) or Axis(1)).name for role in ("height", "width"))


def levels_of(array: Array) -> tuple[str, ...]:
    """The levels that a file states for all of its arrays."""
    vertical = (x for x in array.beside if _role(x) == "channel" or x.name == "height")
    return tuple(axis.labels[0] for axis in vertical)


def is_latitude(axis: Axis) -> bool:
    return _is_angle(axis, _LATITUDE, "degree_n")


def wraps(array: Array, role: str) -> bool | None:
    """Tells whether an axis of space is circular, if its file or its coordinates say."""
    if (axis := array.axis(role)) is None or axis.wraps is not None:
        return None if axis is None else axis.wraps
    if is_latitude(axis):
        return False
    if not _is_angle(axis, _LONGITUDE, "degree_e") or axis.values is None or axis.size < 2:
        return None
    circle = 2 * np.pi if "rad" in str(axis.attributes.get("units")) else 360
    span = np.ptp(np.unwrap(axis.values.astype(float), period=circle))
    gap = (circle - span) / (span / (axis.size - 1))  # in cells, from the last round to the first
    if gap < 0.5:
        raise UsageError(
            f"{array.path} has a longitude twice: {axis.name} runs from {axis.values[0]:g} to "
            f"{axis.values[-1]:g}. Save it without the repeated column. {holdings([array])}"
        )
    return bool(gap < 1.5)


def _is_angle(axis: Axis, names: Sequence[str], units: str) -> bool:
    stated = str(axis.attributes.get("units")).lower().replace("degrees", "degree")
    named = {axis.name.lower(), axis.attributes.get("standard_name")} & set(names)
    return bool(named) or stated.startswith(units)


def _role(axis: Axis) -> str:
    if is_latitude(axis) or _is_angle(axis, _LONGITUDE, "degree_e"):
        return "height" if is_latitude(axis) else "width"
    stated = _CF_AXES.get(str(axis.attributes.get("axis")), "")
    is_time = " since " in str(axis.attributes.get("units"))
    return stated or _ROLE_OF.get(axis.name.lower(), "time" if is_time else "")


def _as_given(arrays: Sequence[Array], words: Sequence[str]) -> Array | None:
    """One state alone, such as a forecast starts from, may lack the trajectory and the time."""
    state = [x for x in words if _ROLE_OF[x.lower()] not in ("trajectory", "time")]
    for names, array in itertools.product((words, state), arrays):
        if len(array.axes) == len(names) and (names is words or array is arrays[0]):
            pairs = [(axis, x.lower()) for axis, x in zip(array.axes, names, strict=True)]
            if any(_role(axis) not in ("", _ROLE_OF[x]) for axis, x in pairs):
                return None
            angles = (*_LATITUDE, *_LONGITUDE)  # they say more than a role does
            own = (a._replace(name=a.name or x * (x in angles)) for a, x in pairs)
            return _assigned(array._replace(axes=tuple(own)), [_ROLE_OF[x] for _, x in pairs])
    return None


def _as_named(array: Array) -> Array | None:
    if all(axis.role for axis in array.axes):
        return array
    roles, names = [_role(axis) for axis in array.axes], [x.name.lower() for x in array.axes]
    if not {"height", "width"} & set(roles):
        return None
    if roles.count("height") > 1 and "height" in names:  # above the ground
        roles[names.index("height")] = "channel"
    if "z" in names and not {"height", "width"} <= set(roles):  # a vertical section
        roles[names.index("z")] = "width" if "height" in roles else "height"
    sizes = (axis.size for axis in array.axes)
    return _assigned(array, [x or "channel" * (n == 1) for x, n in zip(roles, sizes, strict=True)])


def _as_usual(array: Array) -> Array | None:
    """Five axes, where their lengths leave no doubt on which side of space the channels are."""
    if len(array.axes) != len(ROLES) or any(map(_role, array.axes)):
        return None
    first, middle, last = (axis.size for axis in array.axes[2:])
    if first < _SMALLEST_SIDE and min(middle, last) >= 2 * _SMALLEST_SIDE:
        return _assigned(array, ["trajectory", "time", "channel", "height", "width"])
    is_plain = last < min(first, middle) or (first == 1 and last < min(middle, _SMALLEST_SIDE))
    return _assigned(array, ROLES) if is_plain else None


def _beside(array: Array, main: Array) -> Array | None:
    """Another array of the same file, which may lack some of the largest one's axes."""
    if all(axis.role for axis in array.axes):
        return array
    if all(axis.name for axis in array.axes):
        known = {axis.name: axis.role for axis in main.axes}
        roles = [known.get(x.name) or _role(x) or "channel" * (x.size == 1) for x in array.axes]
        return _assigned(array, roles, is_whole=False)
    full = [*main.axes, *[Axis(0, role="channel")] * (main.axis("channel") is None)]
    for lacking in _LACKING:
        axes = [axis for axis in full if axis.role not in lacking]
        pairs = list(zip(axes, array.axes, strict=False))
        if len(axes) == len(array.axes) and all(
            a.size == b.size or a.role == "channel" for a, b in pairs
        ):
            own = (b._replace(role=a.role) if a.role == "channel" else a for a, b in pairs)
            return array._replace(axes=tuple(own))
    return None


def _assigned(array: Array, roles: Sequence[str], *, is_whole: bool = True) -> Array | None:
    """Returns the array with these roles, unless they are lacking or clash."""
    if is_whole and "width" not in roles:  # a signal of one dimension lies along the width
        roles = ["width" if role == "height" else role for role in roles]
    single = [role for role in roles if role != "channel"]
    if not all(roles) or len(set(single)) < len(single) or (is_whole and "width" not in roles):
        return None
    axes = (axis._replace(role=role) for axis, role in zip(array.axes, roles, strict=True))
    return array._replace(axes=tuple(axes))
