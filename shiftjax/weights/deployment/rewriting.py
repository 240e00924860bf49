"""Rewrites a traced function in the operations that jax2onnx converts and onnxruntime runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from shiftjax.ops.depthwise import channels_last, taps
from shiftjax.weights.deployment.complex_numbers import apply_to_parts

# The parameter that holds the body of each kind of call.
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_TOP_BIT = np.uint32(2**31)


def rewritten(function: Callable[[Any], Any], example: Any) -> Callable[[Any], Any]:
    """Returns the same function of one array like `example`, already traced.

    The converter replaces much of JAX and Flax while it traces, so a model cannot run under it.
    """
    traced = jax.make_jaxpr(function)(example)
    plain = core.jaxpr_as_fun(jax.make_jaxpr(lambda x: _evaluate(traced, [x]))(example))
    return lambda x: plain(x)[0]


def _evaluate(closed: Any, inputs: Sequence[Any]) -> list[Any]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [x.val if isinstance(x, core.Literal) else known[x] for x in atoms]

    for equation in jaxpr.eqns:
        if all(x.aval.size == 0 for x in equation.outvars):  # ONNX reads a length of 0 as "keep"
            known |= {x: np.zeros(x.aval.shape, x.aval.dtype) for x in equation.outvars}
            continue
        is_complex = any(
            x.aval.dtype == np.complex64 for x in (*equation.invars, *equation.outvars)
        )
        apply = apply_to_parts if is_complex and equation.primitive.name not in _CALLS else _apply
        results = apply(equation.primitive, read(equation.invars), equation.params)
        results = results if equation.primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _apply(primitive: Any, xs: Sequence[Any], params: Mapping[str, Any]) -> Any:
    """One operation, or plainer ones with the same result."""
    if primitive.name in _CALLS:
        return _evaluate(params[_CALLS[primitive.name]], xs)
    match primitive.name, jnp.result_type(xs[-1]).name if xs else None:
        case "platform_index", _:
            return np.int32(0)
        case "cond", _ if params.get("branches_platforms"):
            return _evaluate(params["branches"][-1], xs[1:])  # the form for any backend
        case "custom_linear_solve", _:
            sizes = params["const_lengths"]
            constants = xs[sizes.matvec + sizes.vecmat :][: sizes.solve]
            return _evaluate(params["jaxprs"].solve, [*constants, *xs[sum(sizes) :]])
        case "empty" | "empty2", _:
            return jnp.zeros(params.get("shape", ()), params["dtype"])
        case "dot_general", _ if xs[0].ndim == xs[1].ndim == 2:
            # The converter takes every such product for one of rows and columns.
            (left, right), (batch, _) = params["dimension_numbers"]
            if len(left) == 1 and not batch:
                return jnp.moveaxis(xs[0], left[0], 1) @ jnp.moveaxis(xs[1], right[0], 0)
        case "conv_general_dilated", _ if xs[0].ndim == 5:
            return _by_planes(xs[0], xs[1], params["window_strides"], params["padding"])
        case "div", "int32":  # the converter takes half of a sum for a mean, which needs floats
            return jax.lax.div(jnp.negative(xs[0]), jnp.negative(xs[1]))
        case "concatenate", _:
            return jax.lax.concatenate([x for x in xs if x.size], params["dimension"])
        case "select_n", "bool":
            return (~xs[0] & xs[1]) | (xs[0] & xs[2])
        # ONNX reduces only signed integers, and shifts only unsigned ones.
        case "argmax", "uint32":
            return primitive.bind(_in_same_order(xs[0], jnp.int32), **params)
        case "reduce_max", "uint32":
            largest = primitive.bind(_in_same_order(xs[0], jnp.int32), **params)
            return _in_same_order(largest, jnp.uint32)
        case "reduce_sum", "uint32":  # in halves, because onnxruntime's sums do not wrap
            halves = (x.astype(jnp.int32) for x in (xs[0] >> 16, xs[0] & 0xFFFF))
            high, low = (primitive.bind(x, **params).astype(jnp.uint32) for x in halves)
            return (high << 16) + low
        case "shift_left", "int32":
            return (jnp.uint32(xs[0]) << jnp.uint32(xs[1])).astype(jnp.int32)
        case "shift_right_arithmetic", "int32":
            x, bits = _in_same_order(xs[0], jnp.uint32), jnp.uint32(xs[1])
            return ((x >> bits) - (_TOP_BIT >> bits)).astype(jnp.int32)
    return primitive.bind(*xs, **params)


def _by_planes(x: Any, kernel: Any, strides: Sequence[int], padding: Any) -> Any:
    """The converter cannot convolve a volume, so each plane of the kernel convolves its planes."""
    x, layout = jnp.pad(x, [(0, 0), *padding, (0, 0)]), channels_last(2)
    total = sum(
        jax.lax.conv_general_dilated(
            jax.lax.collapse(planes, 0, 2), plane, strides[1:], "VALID", dimension_numbers=layout
        )
        for planes, plane in zip(taps(x, (len(kernel),), (strides[0],)), kernel, strict=True)
    )
    return jnp.reshape(total, (len(x), -1, *jnp.shape(total)[1:]))


def _in_same_order(x: Any, dtype: Any) -> Any:
    """Takes int32 to uint32, or back, so that the larger of two stays the larger."""
    return (jnp.uint32(x) ^ _TOP_BIT).astype(dtype)
