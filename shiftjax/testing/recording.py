"""Running a model so that it also gives the tree of its modules' calls."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from shiftjax.errors import UsageError


class Call(NamedTuple):
    path: str
    kind: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    inner: list["Call"]


def floating(tree: Any) -> list[Any]:
    arrays = (x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array | np.ndarray))
    return [x for x in arrays if jnp.issubdtype(x.dtype, jnp.floating)]


class Recorder:
    """Records the calls of one model."""

    def __init__(self) -> None:
        self._entered: list[tuple[str, ...]] = []  # while tracing
        self._holder: tuple[str, ...] = ()  # the NNX module that a linen one is called from
        self._finished: list[tuple[int, Call]] = []  # while running: those that await their caller

    def of(
        self, model: Any, variables: Any, /, *arguments: Any, **options: Any
    ) -> Callable[[Any], tuple[Any, Call]]:
        """Returns a compiled function from images to the output and the outermost call."""
        apply, variables = (
            (model.apply, variables) if isinstance(model, nn.Module) else self._nnx(model)
        )

        @jax.jit
        def traced(variables: Any, images: Any) -> Any:
            # An inner jit would reuse an earlier trace, with that trace's callbacks or with none.
            with (
                nn.intercept_methods(self._intercept),
                jax.default_matmul_precision("highest"),
                jax.disable_jit(),
            ):
                return apply(variables, images, *arguments, **options)

        def run(images: Any) -> tuple[Any, Call]:
            self._finished.clear()
            output = jax.device_get(traced(variables, images))
            jax.effects_barrier()
            return output, self._finished[-1][1]

        return run

    def _intercept(self, method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "setup" or module.scope is None:
            return method(*args, **kwargs)
        return self._record((*self._holder, *module.path), type(module), method, args, kwargs)

    def _nnx(self, model: Any) -> tuple[Callable[..., Any], Any]:
        """NNX has no interceptors, so each module of a copy gets a subclass that records."""
        from flax import nnx

        if not isinstance(model, nnx.Module):
            raise UsageError(
                f"Expected a flax.linen.Module or an nnx.Module, got {type(model).__name__}."
            )
        graph, state = nnx.split(model)

        def apply(state: Any, *arguments: Any, **options: Any) -> Any:
            copy = nnx.merge(graph, state)
            for path, node in list(nnx.iter_graph(copy)):
                if isinstance(node, nnx.Module) and callable(node):
                    object.__setattr__(
                        node, "__class__", self._recording(type(node), tuple(map(str, path)))
                    )
            return copy(*arguments, **options)

        return apply, state

    def _recording(self, kind: Any, path: tuple[str, ...]) -> type:
        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            outer, self._holder = self._holder, path
            try:
                return self._record(
                    path, kind, functools.partial(kind.__call__, module), args, kwargs
                )
            finally:
                self._holder = outer

        return type(kind.__name__, (kind,), {"__call__": call})

    def _record(
        self, path: tuple[str, ...], kind: type, method: Any, args: Any, kwargs: Any
    ) -> Any:
        if [path] == self._entered[-1:]:  # one method of a module calls another
            return method(*args, **kwargs)
        self._entered.append(path)
        try:
            output = method(*args, **kwargs)
        finally:
            self._entered.pop()
        # Unlike a returned value, a callback finds its way out of a scan or a remat.
        note = functools.partial(self._finish, len(self._entered), "/".join(path), kind.__name__)
        jax.debug.callback(note, floating((args, kwargs)), floating(output), ordered=True)
        return output

    def _finish(self, depth: int, path: str, kind: str, inputs: Any, outputs: Any) -> None:
        inner: list[Call] = []
        while self._finished and self._finished[-1][0] > depth:
            inner.insert(0, self._finished.pop()[1])
        inputs, outputs = jax.tree.map(np.array, (inputs, outputs))
        self._finished.append((depth, Call(path, kind, inputs, outputs, inner)))
