"""Whole grey levels, so that a choice is the same at any batch size, dtype and backend.

These functions take NumPy's arrays as well as JAX's. Files come in every size, and JAX would
compile for each.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Fixed, because a scale that was taken from the image would change with what enters at its border.
LEVELS_PER_UNIT = 256
_LARGEST = 2**16
_BFLOAT16_BITS = 8


def namespace(x: Any) -> Any:
    """Returns `jax.numpy` for an array of JAX, and otherwise NumPy."""
    return jnp if isinstance(x, jax.Array) else np


def quantised(images: Any) -> Any:
    """Returns int32 levels. Floats of up to ±256 and integers of up to 16 bits keep their range."""
    xp = namespace(images)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return images.astype(xp.int32)
    x = jax.lax.stop_gradient(images) if xp is jnp else images
    # An image and its copy in bfloat16 get the same levels.
    x = rounded(x.astype(xp.float32), _BFLOAT16_BITS)
    limit = _LARGEST / LEVELS_PER_UNIT
    x = xp.clip(xp.where(xp.isnan(x), 0, x), -limit, limit)
    return xp.round(x * LEVELS_PER_UNIT).astype(xp.int32)


def rounded(x: Any, bits: int) -> Any:
    """Rounds float32 to this many significant bits, ties to even. A compiler may skip a cast."""
    dropped, words = 24 - bits, x.view(np.int32)
    words = words + ((words >> dropped) & 1) + (2 ** (dropped - 1) - 1)
    return (words >> dropped << dropped).view(np.float32)
