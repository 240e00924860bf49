"""From named tensors to a model's variables, with every tensor accounted for."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from flax import traverse_util

from shiftjax.errors import UsageError
from shiftjax.weights.description import Variables


class Origin(NamedTuple):
    """Where one variable is in a file."""

    names: Sequence[str]  # the tensors that make it up, joined along its last axis
    shape: tuple[int, ...]  # that of each in the file
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray  # one tensor to the variable's layout


def assemble(
    tensors: Mapping[str, np.ndarray], origins: Mapping[str, Origin], location: str
) -> Variables:
    """Returns float32 variables, given the origin of each by its path.

    It raises if a tensor is missing, misshapen or left over.
    """
    expected = {name: origin.shape for origin in origins.values() for name in origin.names}
    problems = {
        "missing": [name for name in expected if name not in tensors],
        "unused": [name for name in tensors if name not in expected],
        "misshapen": [
            f"{name} is {tensors[name].shape} instead of {shape}"
            for name, shape in expected.items()
            if name in tensors and tensors[name].shape != shape
        ],
        "not floating-point": [
            name for name in expected if name in tensors and tensors[name].dtype.kind in "iub"
        ],
    }
    if any(problems.values()):
        found = "; ".join(f"{kind}: {_some(names)}" for kind, names in problems.items() if names)
        raise UsageError(f"The tensors of {location} do not match its config. {found}.")

    variables = {
        path: np.concatenate([convert(tensors[name]).astype(np.float32) for name in names], axis=-1)
        for path, (names, _, convert) in origins.items()
    }
    return dict(traverse_util.unflatten_dict(variables, sep="/"))


def _some(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
