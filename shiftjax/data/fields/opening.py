"""Finding the fields that a request means in some files, and checking that they belong together."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from shiftjax.data.fields import axes, series
from shiftjax.data.fields.arrays import Array, Axis, holdings
from shiftjax.data.fields.datasets import GROUPS, Dataset
from shiftjax.data.fields.formats import arrays_in
from shiftjax.data.fields.variables import Variable, by_name, channel_names, choose
from shiftjax.errors import UsageError
from shiftjax.tasks.regression import FieldSpec


def open_dataset(
    paths: Sequence[Path], request: FieldSpec, *, inputs_only: bool = False
) -> Dataset:
    """Reads what the files say of their arrays, and none of the fields themselves."""
    held, understood = _arrays(paths, request.axes)
    named, wanted = by_name(understood), {x: getattr(request, x) for x in GROUPS}
    wanted["targets"] = () if inputs_only else request.targets
    groups = {x: choose(wanted[x], named, held, x) for x in GROUPS if wanted[x] is not None}
    for group, usual in _usual_names(named).items():
        if group not in groups:
            taken = _names(*groups.values())
            groups[group] = choose([x for x in usual if x not in taken], named, held, group)
    if not groups["variables"]:
        raise UsageError(f"No field of {paths[0]} is left as an input. {holdings(held)}")
    inputs = collections.Counter(_names(groups["variables"], groups["constants"]))
    if (twice := inputs.most_common(1)[0])[1] > 1:
        raise UsageError(f"{twice[0]} is an input twice. Check `variables` and `constants`.")

    changing = [*groups["variables"], *groups["targets"]]
    main = max(changing, key=lambda x: (sum(a * b for a, b in x.extents), x.first.size))
    for group, chosen in groups.items():
        groups[group] = [_in_step(x, main, is_constant=group == "constants") for x in chosen]

    fields = (name for x, *_ in named.values() if _is_field(x) for name in channel_names(x))
    unclear = (x.name for x in held if x.name not in named and len(x.axes) > 2)
    used = {*_names(*groups.values()), *request.targets}
    unused = [name for name in dict.fromkeys([*fields, *unclear]) if name not in used]
    return Dataset(_settled(request, groups, main.first), groups, main, unused)


def _arrays(paths: Sequence[Path], given: Sequence[str] | None) -> tuple[list[Array], list[Array]]:
    """All the files' arrays, and those whose axes are understood."""
    held, understood = [], []
    for path in paths:
        if not (arrays := sorted(arrays_in(path), key=lambda x: series.natural(x.group))):
            raise UsageError(
                f"{path} holds no array of real numbers, and a pickle is never loaded."
            )
        held += arrays
        for _, group in itertools.groupby(arrays, lambda x: x.group):
            understood += axes.with_roles(list(group), given)
    return held, understood


def _names(*groups: Sequence[Variable]) -> tuple[str, ...]:
    return tuple(name for variable in itertools.chain(*groups) for name in variable.names)


def _is_field(array: Array) -> bool:
    return array.axis("width") is not None and len(array.axes) > 1


def _usual_names(named: Mapping[str, Sequence[Array]]) -> dict[str, list[str]]:
    """The channels that a file calls fields, or else all that share the largest one's axes."""

    def form(x: Array) -> tuple[bool, int, int]:
        return any(axis.role == "time" for axis in x.axes), x.length("height"), x.length("width")

    firsts = [named[name][0] for name in sorted(named, key=series.natural)]
    if not any(x.use for x in firsts):
        main = max(firsts, key=lambda x: (x.axis("width") is not None, form(x)[0], x.size))
        alike = (x for x in firsts if form(x) == form(main) and (x is main or _is_field(x)))
        firsts = [x._replace(use="variables") for x in alike]
    return {
        use: [name for x in firsts if x.use == use for name in channel_names(x)]
        for use in ("constants", "variables")
    }


def _in_step(variable: Variable, main: Variable, *, is_constant: bool) -> Variable:
    """Returns the variable with a series for each of the main one's, or one for all, or raises."""
    by_path = {x[0].path: x for x in variable.series}
    is_repeated = is_constant and len(variable.series) > len(
        main.series
    )  # by each file of a series
    if is_repeated and all(x[0].path in by_path for x in main.series):
        variable = dataclasses.replace(variable, series=[by_path[x[0].path] for x in main.series])
    fits = len(variable.series) == len(main.series) or (
        is_constant and variable.extents == [(1, 1)]
    )
    pairs = zip(variable.extents, main.extents, variable.series, main.series, strict=False)
    for (count, length), (all_count, all_length), own, theirs in pairs:
        fits &= count in (1, all_count) and (length == all_length or (is_constant and length == 1))
        if fits and length > 1 and (times := series.times([*own, *theirs])) is not None:
            fits = _coincide(*np.split(times, 2))
    for role in ("height", "width"):
        first, second = (x.first.axis(role) or Axis(1) for x in (variable, main))
        fits &= first.size in (1, second.size)
        if fits and first.size > 1 and first.rising is not None and second.rising is not None:
            fits = _coincide(first.rising, second.rising)
    if not fits:
        raise UsageError(
            f"{variable.first} in {variable.first.path} does not have the points, times and "
            f"trajectories of {main.first} in {main.first.path}. They are in "
            f"{sum(map(len, variable.series))} and {sum(map(len, main.series))} file(s). Choose "
            "`variables` that belong together."
        )
    return variable


def _coincide(first: np.ndarray, second: np.ndarray) -> bool:
    """Tells whether two coordinates agree to a hundredth of a step."""
    return np.allclose(first, second, rtol=0, atol=np.ptp(second) / len(second) / 100)


def _settled(
    request: FieldSpec, groups: Mapping[str, Sequence[Variable]], main: Array
) -> FieldSpec:
    found = [axes.wraps(main, role) for role in ("height", "width")]
    boundary = request.boundary or tuple("open" if x is False else "circular" for x in found)
    is_named, weighs = all(axis.name for axis in main.axes), request.latitude_weights
    return dataclasses.replace(
        request,
        variables=_names(groups["variables"]),
        constants=_names(groups["constants"]),
        targets=_names(groups["targets"]) or request.targets,
        axes=request.axes or (None if is_named else tuple(axis.role for axis in main.axes)),
        boundary=boundary if main.length("height") > 1 else (boundary[1],) * 2,
        latitude_weights=axes.is_latitude(main.axis("height") or Axis(1))
        if weighs is None
        else weighs,
        size=(main.length("height"), main.length("width")),
    )
