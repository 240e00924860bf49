"""What each axis of an array is for: by its coordinates, by the settings, or by the usual order."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from cf_xarray.criteria import coordinate_criteria

from shiftjax.data.fields.files.arrays import FROM_PYTHON, ROLES, SPACE, Array, holdings
from shiftjax.errors import UsageError, unknown

_ANGLES = {"latitude": ("lat", "latitude"), "longitude": ("lon", "long", "longitude")}
LEADS = ("step", "prediction_timedelta", "lead_time", "forecast_period")
_WORDS = {
    "trajectory": (
        *("trajectory", "trajectories", "traj", "sample", "samples", "batch", "run", "simulation"),
        *("member", "member_id", "ens", "ensemble", "realization", "number"),
    ),
    "time": ("time", "t", "times", "valid_time", "frame", *LEADS),
    "height": ("height", "y", "row", "rows", *_ANGLES["latitude"]),
    "width": ("width", "x", "column", "columns", "length", *_ANGLES["longitude"]),
    "channel": (
        *("channel", "channels", "component", "variable", "field", "band"),
        *("level", "lev", "plev", "pressure", "pressure_level", "isobaricinhpa", "depth", "z"),
        *("sigma", "hybrid", "levels"),
    ),
}
_ROLE_OF = {word: role for role, words in _WORDS.items() for word in words}
_CF_ROLES = {"latitude": "height", "longitude": "width", "T": "time", "Y": "height", "X": "width"}
_SMALLEST_SIDE = 8


def is_kind(array: Array, name: Any, kind: str) -> bool:
    """Tells whether a coordinate is what cf_xarray calls a `latitude`, an `X` and so on."""
    attrs = array.coords[name].attrs if name in array.coords else {}
    stated = (
        str(attrs[key]).lower() in map(str.lower, values)
        for key, values in coordinate_criteria[kind].items()
        if key in attrs
    )
    return str(name).lower() in _ANGLES.get(kind, ()) or any(stated)


def with_roles(
    arrays: Sequence[Array], given: Sequence[str] | None, wanted: Collection[str]
) -> list[Array]:
    """Returns those of a file's arrays whose axes are understood. The largest wanted must be."""
    for word in given or ():
        if word.lower() not in _ROLE_OF:
            raise UsageError(f"{unknown('axis', word, _ROLE_OF, listed=ROLES)} Check `axes`.")

    def rank(x: Array) -> tuple[bool, bool, int]:
        is_wanted = any(f"{name}_".startswith(f"{x.name}_") for name in wanted)
        return not (is_wanted and all(x.names)), x.use == "aside", -x.data.size

    ranked = sorted(arrays, key=rank)
    main = next(filter(None, itertools.starmap(_assigned, _readings(ranked, given))), None)
    if main is None:
        wrong = f", which are not ({', '.join(given)})" if given else ""
        raise UsageError(
            f"Cannot tell the axes of {ranked[0].path}{wrong}. {holdings(arrays)} Name them in "
            f"order with `axes`, from: {', '.join(ROLES)}. {FROM_PYTHON}"
        )
    return list(filter(None, (main if x.name == main.name else _beside(x, main) for x in arrays)))


def oriented(array: Array, space: Sequence[str] | None) -> Array:
    """Gives the height and the width to the axes that had these names in training."""
    if not space or len(set(space)) < 2 or space_of(array) != tuple(reversed(space)):
        return array
    other = {"height": "width", "width": "height"}
    return dataclasses.replace(array, roles=tuple(other.get(x, x) for x in array.roles))


def space_of(array: Array) -> tuple[str, ...]:
    """The names of the height and the width."""
    return tuple(dict(zip(array.roles, array.names, strict=True)).get(x, "") for x in SPACE)


def levels_of(array: Array) -> tuple[tuple[str, str], ...]:
    """The levels that a file states for all of its arrays, each after its name."""
    names = (name for name, x in array.coords.items() if not x.ndim)
    return tuple(
        (x, array.labels(x)[0]) for x in names if _role(array, x) == "channel" or x == "height"
    )


def _role(array: Array, name: Any) -> str:
    """What an axis is for by its coordinate, and else by its name."""
    for kind, role in (_CF_ROLES | {"Z": "channel"}).items():
        if is_kind(array, name, kind):
            return role
    is_dated = name in array.coords and " since " in str(array.coords[name].attrs.get("units"))
    return _ROLE_OF.get(str(name).lower(), "time" * is_dated)


def _named(array: Array, known: Mapping[Any, str]) -> list[str]:
    """The role that the file gives each axis, or none. One of length one is no matter."""
    roles = {x: known.get(x) or _role(array, x) for x in array.data.dims}
    sizes, taken = array.data.sizes, list(roles.values())
    if taken.count("height") > 1 and "height" in roles:  # above the ground
        roles["height"] = "channel"
    if "z" in roles and not known and len(set(SPACE).intersection(taken)) == 1:  # a section
        roles["z"] = "width" if "height" in taken else "height"
    if sizes.get("expver", 0) > 1:  # ERA5's final and preliminary values
        roles["expver"] = "version"
    clocks = [x for x in roles if roles[x] == "time"]
    if len(clocks) == 2 and any(x in LEADS for x in clocks):  # each start of a forecast is a run
        roles[min(clocks, key=lambda x: (sizes[x] > 1, x in LEADS))] = "trajectory"
    return [role or "channel" * (sizes[x] == 1) for x, role in roles.items()]


def _readings(ranked: Sequence[Array], given: Any) -> Iterator[tuple[Array, Sequence[str]]]:
    """Roles for a file's main array, the surest first."""
    main, named = ranked[0], _named(ranked[0], {})
    # A file knows its axes better than a setting that may have been made for another.
    yield main, main.data.encoding.get("roles") or named
    # One state alone, such as a forecast starts from, may lack the trajectory and the time.
    words = [x.lower() for x in given or ()]
    state = [x for x in words if _ROLE_OF[x] not in ROLES[:2]]
    for array, own in [*((x, words) for x in ranked), (main, state)]:
        if own and len(own) == array.data.ndim:
            yield from _as_given(array, own)
            break
    told = {x: "channel" for x in main.data.dims if is_kind(main, x, "vertical")}
    lat, lon = (
        [x.dims[-2:] for k, x in main.coords.items() if x.ndim and is_kind(main, k, kind)]
        for kind in _ANGLES
    )
    if lat and lon and len(dims := dict.fromkeys([*lat[0], *lon[0]])) == 2:  # or they list points
        told |= zip(dims, SPACE, strict=True)
    yield main, [role or told.get(x, "") for x, role in zip(main.data.dims, named, strict=True)]
    # Five axes, where their lengths leave no doubt on which side of space the channels are.
    if not given and main.data.ndim == len(ROLES) and not any(_role(main, x) for x in main.names):
        first, middle, last = main.data.shape[2:]
        if first < _SMALLEST_SIDE and min(middle, last) >= 2 * _SMALLEST_SIDE:
            yield main, ["trajectory", "time", "channel", "height", "width"]
        if last < min(first, middle) or (first == 1 and last < min(middle, _SMALLEST_SIDE)):
            yield main, ROLES


def _as_given(array: Array, words: Sequence[str]) -> Iterator[tuple[Array, Sequence[str]]]:
    """The setting must not contradict the file, though a time may be where trajectories start."""
    roles, dims = [_ROLE_OF[x] for x in words], array.data.dims
    pairs = zip((_role(array, x) for x in dims), roles, strict=True)
    if all(own in ("", role) or (own, role) == ("time", "trajectory") for own, role in pairs):
        angles = set(itertools.chain(*_ANGLES.values()))  # they say more than a role does
        names = zip(dims, array.names, words, strict=True)
        renamed = array.data.rename({dim: x for dim, name, x in names if x in angles and not name})
        yield dataclasses.replace(array, data=renamed), roles


def _beside(array: Array, main: Array) -> Array | None:
    """Another array of the same file, which may lack some of the main one's axes."""
    known = dict(zip(main.data.dims, main.roles, strict=True))
    if all(array.names):
        roles = array.data.encoding.get("roles") or _named(array, known)
        return _assigned(array, roles, is_whole=False)
    for lacking, has_channels in itertools.product(((), ("time",), ROLES[:2]), (True, False)):
        dims = [x for x in known if known[x] not in (*lacking, "channel" * (not has_channels))]
        dims += [None] * (has_channels and "channel" not in main.roles)
        pairs = dict(zip(array.data.dims, dims, strict=False))
        shared = {x: dim for x, dim in pairs.items() if known.get(dim, "channel") != "channel"}
        if len(dims) == array.data.ndim and all(
            array.data.sizes[x] == main.data.sizes[dim] for x, dim in shared.items()
        ):
            coords = {x: main.coords[x] for x in shared.values() if x in main.coords}
            data = array.data.rename(shared).assign_coords(coords)
            roles = tuple(known.get(x, "channel") for x in dims)
            return dataclasses.replace(array, data=data, roles=roles)
    return None


def _assigned(array: Array, roles: Sequence[str], *, is_whole: bool = True) -> Array | None:
    """Returns the array with these roles, unless they are lacking or clash."""
    if is_whole and "width" not in roles:  # a signal of one dimension lies along the width
        roles = ["width" if role == "height" else role for role in roles]
    if not all(roles) or max(map(roles.count, ROLES[1:4])) > 1 or is_whole > ("width" in roles):
        return None
    return dataclasses.replace(array, roles=tuple(roles))
