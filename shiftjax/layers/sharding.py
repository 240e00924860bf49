"""`ops.sharding` for a module's method, whose variables and random keys must cross too."""

import functools
from collections.abc import Callable
from typing import Any, cast

import flax.linen as nn
import jax
from flax.core import lift

from shiftjax.ops.sharding import Crossing, F


def explicit_axes(method: F) -> F:
    """Lets a method take batches or variables that are split over explicit axes."""

    @functools.wraps(method)
    def wrapped(module: nn.Module, *arguments: Any, **options: Any) -> Any:
        # Without a mesh in force, the outermost module looks at the variables for all.
        scope, has_axes = module.scope, jax.sharding.get_abstract_mesh().explicit_axes
        looks = scope is not None and (has_axes or scope.parent is None)
        crossing = Crossing.of((arguments, options, module.variables if looks else ()))
        if crossing is None:
            return method(module, *arguments, **options)
        lifted = nn.transforms.lift_transform(_across, method, crossing)
        return lifted(module, *arguments, **options)

    return cast(F, wrapped)


def _across(function: Callable[..., Any], crossing: Crossing) -> Callable[..., Any]:
    """A lifted transformation, as Flax's own are written."""

    def inner(
        scope_of: Any, repack: Any, variables: Any, keys: Any, *arguments: Any, **options: Any
    ) -> Any:
        variables, keys, arguments, options = crossing.enter((variables, keys, arguments, options))
        with crossing.inside():
            result = function(scope := scope_of(variables, keys), *arguments, **options)
        return crossing.leave(result), crossing.leave(repack(scope), by_example=False)

    return lift.pack(inner, (True,), (True,), (True,), name="explicit_axes", enable_kwargs=True)
