"""The array types that every op shares, and their checks."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer

from shiftjax.errors import UsageError, check_integer

Pair: TypeAlias = tuple[int, int]
Offset: TypeAlias = Integer[Array, "#batch 2"]
Map: TypeAlias = Float[Array, "batch height width channels"]


def as_pair(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> Pair:
    """Returns a size as (rows, columns)."""
    rows, columns = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    check_integer(name, rows, minimum, maximum)
    check_integer(name, columns, minimum, maximum)
    return int(rows), int(columns)


def as_side(size: Pair) -> int | Pair:
    """Returns a square's size as one number."""
    return size[0] if size[0] == size[1] else size


def extent(x: Any) -> Pair:
    """Returns the height and width of a batch of maps."""
    if not hasattr(x, "shape"):
        raise UsageError(f"Expected an array, got a {type(x).__name__}.")
    if len(x.shape) != 4:
        hint = (
            " Add a batch axis with x[None], or a channel axis with x[..., None]. Signals of one "
            "dimension are maps of height one, x[:, None]."
        )
        raise UsageError(
            f"Expected an array of shape (batch, height, width, channels), got {x.shape}."
            + (hint if len(x.shape) < 4 else "")
        )
    return x.shape[1], x.shape[2]


def check_floating(x: Any) -> None:
    """Raises unless `x` is a batch of floating-point maps."""
    extent(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise UsageError(
            f"Expected floating-point input, got {x.dtype}. "
            "Convert and normalise it first, as in (images / 255 - mean) / std."
        )


def as_offset(offset: Any, batch: Any) -> Array:
    """Returns an int32 offset of shape (batch, 2), or (1, 2) if the batch shares it."""
    offset = jnp.asarray(offset)
    shapes = [(batch, 2), (1, 2)]
    if offset.shape not in shapes or not jnp.issubdtype(offset.dtype, jnp.integer):
        raise UsageError(
            f"Expected an integer offset of shape ({batch}, 2), row then column, "
            f"got {offset.dtype} of shape {offset.shape}."
        )
    return offset.astype(jnp.int32)


def widen(x: Array) -> Array:
    """Casts to float32 or wider. Scores summed in bfloat16 tie or swap places far too often."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def stored_on_gpu(x: Array) -> Array:
    """Returns `x`. A GPU writes it out in its own dtype, and fuses nothing across it."""
    return jax.lax.platform_dependent(x, cuda=jax.lax.optimization_barrier, default=lambda x: x)
