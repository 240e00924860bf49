"""A U-shaped Swin that maps fields to fields, in their physical units."""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from shiftjax import limits
from shiftjax.errors import UsageError, check_flag, check_integer
from shiftjax.frames.level import Level
from shiftjax.layers import PatchExpanding, Tokenizer
from shiftjax.layers.sharding import explicit_axes
from shiftjax.layers.standard import fan_in_init
from shiftjax.models.backbone import OnBackbone
from shiftjax.models.canvas import rolled_back, to_canvas
from shiftjax.models.stencil import Stencil
from shiftjax.models.swin import Stage, Swin
from shiftjax.ops.arrays import ADD_AN_AXIS, AXIS_NAMES, Map, Sizes, check_floating, space_of, widen
from shiftjax.ops.boundaries import circular_axes, pad_axis
from shiftjax.ops.channels import Channels

# The collection with each channel's `input_mean`, `input_scale`, `output_mean` and `output_scale`.
NORMALISATION = "normalisation"


class UNet(nn.Module, OnBackbone):
    """Goes down through Swin's stages, and up again at the offsets that were chosen on the way.

    Patches overlap by half, in and out. An input has one, two or three axes of space, and a map of
    height one counts as a signal. A value that is not finite counts as missing, and is taken for
    its channel's mean.

    Attributes:
        backbone: Gives the sizes, the policy, the dtype and the kind of block.
        out_channels: The channels of the output. None is as many as the input has in each frame.
        history: How many frames the input has, one after another along its channels, oldest first.
            Any further channels, such as constant fields, come last.
        residual: Whether the output is the latest frame plus a change, which starts at zero. It is
            then missing wherever that frame is.
        conserved: The numbers of the output's channels whose mean over space that change keeps.
        stencil: The width of an MLP that adds to each cell's output from that cell and those round
            it, or 0 for none. It carries the detail that a token is too narrow for.
    """

    backbone: Swin
    out_channels: int | None = None
    history: int = 1
    residual: bool = False
    conserved: Sequence[int] = ()
    stencil: int = 0

    family: ClassVar = Swin

    @staticmethod
    def defaults(baseline: str) -> dict[str, Any]:
        """The options that a U-Net on this baseline starts from."""
        if "micro" in baseline:
            return {"width": 64, "depths": (2, 2), "num_heads": (2, 4)}
        # Simulations come in powers of two, and a forecast gains nothing from dropped branches.
        return {"window": 8, "drop_path": 0.0}

    def setup(self) -> None:
        stages = range(len(self.backbone.depths))
        self.encoder = [self.backbone.new_stage(index) for index in stages]
        self.decoder = [self.backbone.new_stage(index) for index in stages[:-1]]

    @explicit_axes
    @nn.compact
    def __call__(self, fields: Map, train: bool = False) -> Array:
        """Returns `(batch, *space, out_channels)`, in float32 or wider."""
        check_floating(fields)
        count, size, policy = self._count_outputs(fields), space_of(fields), self.policy
        step = _along(size, self.backbone.patch)
        grid: dict[str, Any] = {
            "patch": _along(size, 2 * self.backbone.patch),
            "stride": step,
            "padding": tuple(n // 2 for n in step),
            "policy": policy,
            "dtype": self.dtype,
        }
        tokenizer = Tokenizer(self.backbone.width, **grid, name="tokenizer")
        start = nn.initializers.zeros if self.residual else fan_in_init
        head = PatchExpanding(count, **grid, kernel_init=start, name="head")

        # All arithmetic comes between the two rolls, so that a shift changes no bit of it.
        fields, origin = to_canvas(self, tokenizer, widen(fields), self._normalised)
        normalised = self._normalised(fields)
        canvas, inside = self._padded(normalised)
        tokens, offset = tokenizer(canvas)
        tokens = self._down_and_up(tokens, _along(size, 2), train)
        output = head(tokens, offset if policy.adaptive_tokens else None)
        output = widen(output[:, *inside])
        if self.stencil:
            stencil = Stencil(
                self.stencil, count, policy.boundary, start, self.dtype, name="stencil"
            )
            output += stencil(normalised)

        mean, scale = self._statistics("output", output)
        output = mean + scale * output
        if self.residual:
            latest = Channels(count, self.history).latest(fields)
            output = self._conserving(output, jnp.isfinite(latest)) + latest
        return rolled_back(output, origin)

    def _conserving(self, change: Map, is_known: Array) -> Map:
        if not self.conserved:
            return change
        space = tuple(range(1, change.ndim - 1))
        is_kept = np.expand_dims(np.isin(range(change.shape[-1]), self.conserved), (0, *space))
        total = jnp.where(is_known & is_kept, change, 0).sum(space, keepdims=True)
        return change - total / jnp.maximum(is_known.sum(space, keepdims=True), 1)

    def _down_and_up(self, x: Map, stride: Sizes, train: bool) -> Map:
        def run(stage: Stage, x: Map) -> Map:
            return stage(Level(x, jnp.zeros((1, len(stride)), jnp.int32), 1), train)[-1].tokens

        skips, x = [], run(self.encoder[0], x)
        for i, width in enumerate(self.backbone.stage_widths[1:]):
            merged, offset = self.backbone.new_merging(width, stride, name=f"merging_{i}")(x)
            skips.append((x, offset if self.policy.adaptive_merging else None))
            x = run(self.encoder[i + 1], merged)
        for i, (skip, chosen) in reversed(list(enumerate(skips))):
            expanding = PatchExpanding(
                skip.shape[-1], stride, policy=self.policy, dtype=self.dtype, name=f"expanding_{i}"
            )
            x = run(self.decoder[i], skip + expanding(x, chosen))
        return x

    def _padded(self, x: Map) -> tuple[Map, list[slice]]:
        """Pads to a multiple of the stride, and returns where the fields then lie."""
        size, inside = space_of(x), []
        circular = circular_axes(self.policy.boundary, len(size))
        axes = zip(size, _along(size, self.stride), circular, strict=True)
        for axis, (length, stride, wraps) in enumerate(axes, 1):
            lacking = -length % stride
            # A circle goes on for a while at both ends, so that its cut lies outside the fields.
            lacking += stride * bool(wraps and lacking)
            inside.append(slice(start := lacking // 2, start + length))
            x = pad_axis(x, axis, (start, lacking - start), "wrap" if wraps else "edge")
        return x, inside

    def _normalised(self, fields: Map) -> Map:
        mean, scale = self._statistics("input", fields)
        return jnp.where(jnp.isfinite(fields), fields - mean, 0) / scale

    def _statistics(self, side: str, x: Map) -> tuple[Array, Array]:
        def statistic(name: str, start: float) -> Array:
            if not self.has_variable(NORMALISATION, name):
                self.variable(NORMALISATION, name, jnp.full, x.shape[-1], start, jnp.float32)
            return jnp.expand_dims(self.get_variable(NORMALISATION, name), range(x.ndim - 1))

        return statistic(f"{side}_mean", 0.0), statistic(f"{side}_scale", 1.0)

    def _count_outputs(self, fields: Map) -> int:
        """Raises unless the input has the channels and the dimensions that the model is for."""
        channels = fields.shape[-1]
        if self.has_variable("params", "tokenizer"):
            _check_made_for(fields.shape, self.variables["params"]["tokenizer"]["kernel"].shape)
        count = self.out_channels or channels // self.history
        if not count or (self.residual and self.history * count > channels):
            raise UsageError(
                f"An input of {channels} channel(s) does not hold {self.history} frame(s) of "
                f"{count or 'any'}. Check history, out_channels and residual."
            )
        for channel in self.conserved:
            check_integer("Each of conserved", channel, minimum=0, maximum=count - 1)
        return count

    def __post_init__(self) -> None:
        if self.out_channels is not None:
            check_integer("out_channels", self.out_channels, maximum=limits.CHANNELS)
        check_integer("history", self.history, maximum=limits.HISTORY)
        check_flag("residual", self.residual)
        check_integer("stencil", self.stencil, minimum=0, maximum=limits.WIDTH)
        if not isinstance(self.conserved, tuple) or (self.conserved and not self.residual):
            raise UsageError(
                f"conserved takes channel numbers, such as (0,), and needs residual=True. Got "
                f"{self.conserved!r}."
            )
        if self.backbone.patch % 2:
            raise UsageError(
                f"Patches overlap by half, so patch must be even, got {self.backbone.patch}."
            )
        super().__post_init__()


def _along(size: Sizes, length: int) -> Sizes:
    """A length along each axis that the fields extend in."""
    return (1 if size[0] == 1 else length, *(length for _ in size[1:]))


def _check_made_for(shape: Sizes, kernel: Sizes) -> None:
    *patch, channels, _ = kernel
    if len(shape) != len(kernel) or (patch[0] == 1) != (shape[1] == 1):
        add = " Give signals a height of one with x[:, None]." if patch[0] == 1 else ADD_AN_AXIS
        hint = add * (len(shape) < len(kernel))
    elif shape[-1] != channels:
        hint = (
            " Earlier states, constants, forcing and parameters go side by side along the channels."
            " shiftjax.rollout puts them there, given history=, constants=, forcing= and "
            "parameters=."
        )
    else:
        return
    first, *others = AXIS_NAMES[len(patch)]
    axes = ", ".join(["1" if patch[0] == 1 else first, *others])
    raise UsageError(
        f"Expected fields of shape (batch, {axes}, {channels}), as when the parameters were made, "
        f"got {shape}.{hint}"
    )
