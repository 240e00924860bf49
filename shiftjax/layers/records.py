"""The record that layers keep of their choices, for callers who ask for it."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float

from shiftjax.errors import UsageError
from shiftjax.ops import Selection


def record(module: nn.Module, selection: Selection, name: str = "selection") -> Array:
    """Sows a selection into the `intermediates` collection and returns its offset."""
    module.sow("intermediates", name, selection)
    return selection.offset


def smallest_margin(state: Mapping[str, Any]) -> Float[Array, " batch"]:
    """Returns each example's narrowest win among all the offsets chosen in one call.

    Without the anchor, a model is equivariant for the examples whose margin is above rounding.

    Args:
        state: What `apply(..., mutable="intermediates")` returns beside the output.
    """
    sown = list(traverse_util.flatten_dict(dict(state)).values())
    leaves = jax.tree.leaves(sown, is_leaf=lambda node: isinstance(node, Selection))
    margins = [leaf.margin for leaf in leaves if isinstance(leaf, Selection)]
    if not margins:
        raise UsageError(
            "No offset was recorded. Apply an adaptive model with mutable='intermediates'."
        )
    # Under nn.scan a margin has a leading axis of layers.
    return jnp.min(jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in margins]), axis=0)
