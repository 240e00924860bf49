"""Finding the module of a linen model that breaks its equivariance."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from shiftjax.errors import UsageError, check_fraction
from shiftjax.ops.arrays import Pair, extent
from shiftjax.ops.boundaries import Boundary
from shiftjax.testing import comparing


@dataclasses.dataclass(frozen=True)
class Break:
    """Where a model first stops following a shift. Print it for a sentence.

    Attributes:
        path: The module's path, as in `stage_0/attention`. It is empty for the model itself.
        kind: The name of the module's class.
        shift: The shift that shows it, as for `jnp.roll`.
        error: The change that it made, relative to the largest value.
        before: If the fault is in the module's own code, the submodule that first receives it.
    """

    path: str
    kind: str
    shift: Pair
    error: float
    before: str | None = None

    def __str__(self) -> str:
        module = f"{self.path} ({self.kind})" if self.path else f"{self.kind} itself"
        place = f"what it passes to {self.before}" if self.before else "its output"
        return f"{module} breaks under the shift {self.shift}: {place} is off by {self.error:.2g}."


class _Call(NamedTuple):
    path: str
    kind: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    inner: list["_Call"]


def find_breaking_module(
    model: nn.Module,
    variables: Any,
    images: Any,
    *arguments: Any,
    shifts: Sequence[Pair] | None = None,
    boundary: Boundary = "circular",
    rtol: float = 1e-4,
    atol: float = 1e-6,
    **options: Any,
) -> Break | None:
    """Names the first submodule whose input follows a circular shift and whose output does not.

    Maps among the model's outputs must move with the image, and all others stay. Inside the model,
    any layout will do: an array follows the shift if it holds the same values in another order.

    Args:
        model: Any linen module, with `nn.scan` and `nn.remat` or without.
        variables: Its variables. Weights that start at zero hide faults, so train or redraw them.
        images: `(batch, height, width, channels)`. One or two will do: every activation is kept.
        *arguments: What `model.apply` takes after the images.
        shifts: As for `assert_shift_invariant`, like `boundary`, `rtol` and `atol`.
        **options: The keywords of `model.apply`, such as `train=False` or `method`.

    Returns:
        None if the model passes.

    Example:
        >>> model = nn.Sequential([nn.Conv(4, (3, 3), padding="CIRCULAR"), nn.Conv(4, (2, 2), 2)])
        >>> images = jax.random.normal(jax.random.key(0), (1, 8, 8, 3))
        >>> find_breaking_module(model, model.init(jax.random.key(1), images), images).path
        'layers_1'
    """
    if not isinstance(model, nn.Module):
        raise UsageError(f"Expected a flax.linen.Module, got {type(model).__name__}.")
    check_fraction("rtol", rtol)
    copies, size = comparing.shifted_copies(images, shifts, boundary), extent(np.asarray(images))
    run = _recording(lambda v, x: model.apply(v, x, *arguments, **options))

    expected, plain = run(variables, images)
    for shift, moved in copies:
        output, call = run(variables, moved)
        pairs = zip(comparing.outputs_of(expected), comparing.outputs_of(output), strict=True)
        error = max(_output_error(a, b, shift, size, atol) for (_, a), (_, b) in pairs)
        if error > rtol:
            return _descend(plain, call, shift, error, rtol, atol)
    return None


def _descend(
    first: _Call, second: _Call, shift: Pair, error: float, rtol: float, atol: float
) -> Break:
    """Looks inside a call whose input is sound and whose output is not."""
    for a, b in zip(first.inner, second.inner, strict=False):
        # A call that puts out sound values did no harm, even on a padded input that looks unsound.
        if (made := _value_error(a.outputs, b.outputs, atol)) > rtol:
            if (given := _value_error(_grouped(a.inputs), _grouped(b.inputs), atol)) > rtol:
                return Break(first.path, first.kind, shift, given, before=a.path)
            return _descend(a, b, shift, made, rtol, atol)
    return Break(first.path, first.kind, shift, error)


def _output_error(before: Any, after: Any, shift: Pair, size: Pair, atol: float) -> float:
    if comparing.is_map(before, size):
        return float(comparing.equivariance_errors(before, after, shift, size, atol).max())
    # Tokens in a sequence have no one way to move. A strided layer's offset is not an output.
    if np.ndim(before) > 2 or not _floating(before):
        return _value_error(_floating(before), _floating(after), atol)
    return float(comparing.invariance_errors(before, after, atol).max())


def _value_error(first: Sequence[Any], second: Sequence[Any], atol: float) -> float:
    """How far two lists of arrays are from holding the same values."""
    ordered = (
        [np.sort(np.asarray(x, np.float32), axis=None)[None] for x in pair]
        for pair in zip(first, second, strict=True)
    )
    return max((float(comparing.invariance_errors(a, b, atol)[0]) for a, b in ordered), default=0.0)


def _grouped(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Adds the largest value of each slice, which changes if a fixed grid has regrouped them."""
    maxima = [
        np.max(np.asarray(x, np.float32), tuple(set(range(1, x.ndim)) - {axis}), initial=-np.inf)
        for x in arrays
        for axis in range(x.ndim)
    ]
    return [*arrays, *maxima]


def _floating(tree: Any) -> list[Any]:
    arrays = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array | np.ndarray))
    return [x for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]


def _recording(apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], tuple[Any, _Call]]:
    """Compiles a model so that it also returns the tree of its modules' calls."""
    entered: list[tuple[str, ...]] = []  # while tracing
    finished: list[tuple[int, _Call]] = []  # while running: the calls that await their caller

    def finish(depth: int, path: str, kind: str, inputs: Any, outputs: Any) -> None:
        inner: list[_Call] = []
        while finished and finished[-1][0] > depth:
            inner.insert(0, finished.pop()[1])
        inputs, outputs = jax.tree.map(np.array, (inputs, outputs))
        finished.append((depth, _Call(path, kind, inputs, outputs, inner)))

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "setup" or module.scope is None or [module.path] == entered[-1:]:
            return method(*args, **kwargs)
        entered.append(module.path)
        try:
            output = method(*args, **kwargs)
        finally:
            entered.pop()
        # Unlike a returned value, a callback finds its way out of a scan or a remat.
        note = functools.partial(finish, len(entered), "/".join(module.path), type(module).__name__)
        jax.debug.callback(note, _floating((args, kwargs)), _floating(output), ordered=True)
        return output

    @jax.jit
    def traced(variables: Any, images: Any) -> Any:
        # An inner jit would reuse an earlier trace, with that trace's callbacks or with none.
        with (
            nn.intercept_methods(intercept),
            jax.default_matmul_precision("highest"),
            jax.disable_jit(),
        ):
            return apply(variables, images)

    def run(variables: Any, images: Any) -> tuple[Any, _Call]:
        finished.clear()
        output = jax.device_get(traced(variables, images))
        jax.effects_barrier()
        return output, finished[-1][1]

    return run
