"""A model in a frame, with the variables of the model itself."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import einops
import flax.linen as nn
import jax
from jax.typing import DTypeLike
from jaxtyping import Array

from shiftjax.errors import UsageError
from shiftjax.frames.frame import Frame
from shiftjax.frames.level import Level
from shiftjax.layers import GridPolicy
from shiftjax.layers.sharding import explicit_axes
from shiftjax.models.backbone import Backbone
from shiftjax.models.unet import UNet
from shiftjax.models.upernet import UperNet
from shiftjax.ops.arrays import Map, check_floating
from shiftjax.ops.boundaries import circular_axes


class FramedModel(nn.Module):
    """Runs a network where its frame puts the image. Training takes the chosen view alone."""

    network: Backbone | UperNet | UNet
    frame: Frame

    @classmethod
    def of(cls, network: Backbone | UperNet | UNet, kind: str, views: int) -> "FramedModel":
        """Fits a frame to the network's boundary."""
        boundary = network.policy.boundary
        wraps = any(circular_axes(boundary))
        if isinstance(network, UNet) and kind != "anchor":
            raise UsageError(
                f'frame="{kind}" is for photos. A model of fields takes frame="anchor".'
            )
        if kind == "seam" and wraps:
            raise UsageError(
                'frame="seam" puts a photo\'s edges at the edges of the input, and a circular '
                'model has none. Give it boundary="open", or use frame="anchor".'
            )
        if kind == "anchor" and views > 1 and network.policy.anchored:
            raise UsageError(
                f"views={views} would average equal outputs, since this model undoes every roll. "
                "Leave views out, or take the model with fixed grids."
            )
        return cls(network, Frame(kind, views, boundary=boundary if wraps else "circular"))

    def setup(self) -> None:
        nn.share_scope(self, self.network)

    @explicit_axes
    def __call__(self, images: Map, train: bool = False, **options: Any) -> Any:
        """Returns what the network does. A segmenter's logits are in the caller's pixels."""
        check_floating(images)
        frame = self._one_view if train or self.is_initializing() else self.frame
        network = functools.partial(self.network, train=train, **options)
        return frame.apply(network, images, _in_one_batch)

    @explicit_axes
    def features(self, images: Map, train: bool = False, **options: Any) -> tuple[Level, ...]:
        """Returns the network's features of the chosen view, located in the caller's pixels."""
        check_floating(images)
        if isinstance(self.network, UNet):
            raise UsageError("A model of fields has no features. Call it for its output.")
        features = functools.partial(self.network.features, train=train, **options)
        levels: tuple[Level, ...] = self._one_view.apply(features, images)
        return levels

    @explicit_axes
    def placed(self, images: Map) -> Array:
        """Returns the mean over the views for images that the caller has placed: no choice."""
        return self.frame.average(self.network, images, _in_one_batch)

    @property
    def _one_view(self) -> Frame:
        return dataclasses.replace(self.frame, views=1)

    @property
    def num_classes(self) -> int | None:
        return getattr(self.network, "num_classes", None)

    @property
    def policy(self) -> GridPolicy:
        return self.network.policy

    @property
    def dtype(self) -> DTypeLike:
        return self.network.dtype

    @property
    def stride(self) -> int:
        return self.network.stride

    @property
    def stage_widths(self) -> Sequence[int]:
        return getattr(self.network, "backbone", self.network).stage_widths


def _in_one_batch(network: Callable[[Array], Any], views: Array) -> Any:
    """A module cannot be called inside `lax.map`. An example's views stay on its device."""
    outputs = network(einops.rearrange(views, "k b ... -> (b k) ..."))
    return jax.tree.map(
        lambda x: einops.rearrange(x, "(b k) ... -> k b ...", k=len(views)), outputs
    )
