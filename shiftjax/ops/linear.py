"""Linear maps whose transposes have a faster form than the one that JAX would derive."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array

Linear: TypeAlias = Callable[[Array], Array]


def with_transpose(function: Linear, transpose: Linear, x: Array) -> Array:
    """`function(x)`, whose gradient in `x` is computed by `transpose`.

    It is posed as the linear system `y - function(z) = 0, z = x`. Unlike `custom_vjp`, that keeps
    forward mode, and derivatives of any order in the arrays that `function` closes over.
    """
    # JAX fails if only a part of the system has a tangent.
    zero = jnp.broadcast_to(zero_from(x), jax.eval_shape(function, x).shape)
    y, _ = jax.lax.custom_linear_solve(
        lambda pair: (pair[0] - function(pair[1]), pair[1]),
        (zero, x),
        solve=lambda _, pair: (pair[0] + function(pair[1]), pair[1]),
        transpose_solve=lambda _, pair: (pair[0], pair[1] + transpose(pair[0])),
    )
    return y


def zero_from(x: Array) -> Array:
    """A zero that depends on `x` for JAX, and that XLA removes."""
    return jnp.sum(x[..., :0])
