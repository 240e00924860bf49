"""A saved model as the functions that are measured, and the baseline to put beside it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Function
from shiftjax.frames.table import FrameName, spends_margin, title
from shiftjax.layers.policy import MODULES
from shiftjax.models.registry import POLICY_OPTIONS
from shiftjax.models.upernet import UperNet
from shiftjax.ops.arrays import extent
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Saved

# Makes a function of images of a model's method, with the weights that are being measured.
Bind = Callable[[Any, str], Function]


@dataclasses.dataclass(frozen=True)
class Side:
    """One side of a comparison, or the only one of an audit.

    Attributes:
        description: The model.
        chooses: False takes its frame's choice away, and leaves it the same input and as many
            passes. In place of a chosen crop it then takes the central one, and a segmenter the
            whole view.
    """

    description: Description
    chooses: bool = True

    @property
    def frame(self) -> FrameName | None:
        return self.description.frame if self.chooses else None

    @property
    def spends_margin(self) -> bool:
        return spends_margin(self.frame)

    @property
    def preprocessing(self) -> Any:
        return self.description.metadata.preprocessing

    @property
    def circumstances(self) -> dict[str, Any]:
        options = {**self.description.options, "frame": self.frame}
        return {"model": self.description.name, "options": options}

    def functions(self, bind: Bind) -> tuple[Function, Function]:
        """The model, and the same without whatever would make any network pass circular shifts."""
        description = self.description
        function = self._bound(description.model, bind)
        rolls = self.frame is not None and not self.spends_margin
        if not rolls and not description.model.policy.anchored:
            return function, function
        unframed = {"frame": None, "views": 1} if rolls else {}
        options = {**description.options, "anchor": False, **unframed}
        return function, self._bound(dataclasses.replace(description, options=options).model, bind)

    def _bound(self, model: Any, bind: Bind) -> Function:
        if self.chooses:
            return bind(model, "__call__")
        placed = bind(model, "placed")
        if isinstance(model.network, UperNet):  # without a frame it labels all that it is given
            return placed

        def centred(images: np.ndarray) -> Any:
            size = model.frame.placement.inner_size(extent(images))
            top, left = (np.subtract(extent(images), size) // 2).tolist()
            return placed(images[:, top : top + size[0], left : left + size[1]])

        return centred


def with_weights(saved: Saved) -> Bind:
    """Reads the weights once, for every model that is measured with them."""
    variables = jax.device_put(saved.read())
    return lambda model, method: functools.partial(applied, variables, model, method)


@functools.partial(jax.jit, static_argnames=("model", "method"))
def applied(variables: Any, model: Any, method: str, images: Any) -> Any:
    return model.apply(variables, images, method=method)


def baseline_of(saved: Saved, original: Description) -> Side:
    """Takes off what was added to the `original`, or else the frame and the adaptive modules."""
    description = saved.description
    if description.frame is None and not _is_adaptive(description):
        raise UsageError(
            "There is nothing to compare: this model has no frame and no adaptive modules. Add "
            "`frame`=crop or `adaptive`, or leave out `compare`."
        )
    adds_frame = description.frame not in (None, original.frame)
    adds_modules = _is_adaptive(description) and not _is_adaptive(original)
    if adds_modules:
        policy = {key: original.options[key] for key in POLICY_OPTIONS}
        saved = adapt(saved, {"adaptive": False, **policy})
    elif not adds_frame and _is_adaptive(description):
        saved = adapt(saved, {"adaptive": False})
    keeps_frame = adds_modules and not adds_frame
    return Side(saved.description, chooses=keeps_frame or description.frame is None)


def contrast(side: Side, baseline: Side) -> str:
    """What a side has that its baseline has not, as the head of a column."""
    parts = ["adaptive"] * (side.description.model.policy != baseline.description.model.policy)
    parts += [title(side.frame)] if side.frame and side.frame != baseline.frame else []
    return ", ".join(parts).capitalize()


def _is_adaptive(description: Description) -> bool:
    policy = description.model.policy
    return policy.anchored or any(getattr(policy, name) for name in (*MODULES, "landmark"))
