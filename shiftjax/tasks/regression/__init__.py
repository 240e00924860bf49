"""Fields from fields: the next frame from earlier ones, or one field from another."""

import dataclasses
import sys
from typing import Any

from shiftjax import limits
from shiftjax.models.registry import UNET_SUFFIX
from shiftjax.tasks import config_types as kinds
from shiftjax.tasks.task import Metric, Task

ROLLOUT_STEPS = 20
# The ways in which data may differ from what a model expects, if a user accepts that.
DIFFERENCES = ("units", "grid", "step", "boundary", "values")


class InMemory(str):
    """The name of an `xarray.Dataset`, which carries it through a config that holds only text."""

    NAME = "<xarray.Dataset>"
    dataset: Any

    @classmethod
    def of(cls, value: Any) -> Any:
        """Returns anything but a Dataset as it is."""
        if not isinstance(value, getattr(sys.modules.get("xarray"), "Dataset", ())):
            return value
        name = cls(cls.NAME)
        name.dataset = value
        return name


@dataclasses.dataclass(frozen=True, kw_only=True)
class FieldSpec:
    """Which fields a model takes and returns, and how files hold them.

    A request may leave any attribute at None, and the data then settles it.

    Attributes:
        variables: The names of the channels of one input frame.
        constants: The names of the channels that follow the frames, and stay the same in a rollout.
        targets: The names of the output's channels. If there are none, it is the next frame.
        history: The number of frames in an input.
        axes: The axes of a stored array, where its file does not name them.
        boundary: Whether the data wraps along the height and along the width.
        latitude_weights: Whether a row counts by the cosine of its latitude.
        fill_value: A number that stands for a missing value, and that the files do not declare.
        size: The height and width of the training data.
        space: The names of those two axes in its files.
        wraps: Whether those files say that each of them wraps, or None if they do not tell.
        grid: For each of them with coordinates: the first, the step to the next, and their units,
            which are `latitude` or `longitude` for degrees.
        step: The time from one of its frames to the next, and the unit of that.
        units: Pairs of a channel's name and its units.
    """

    variables: Any = None
    constants: Any = None
    targets: tuple[str, ...] = ()
    history: int = 1
    axes: Any = None
    boundary: Any = None
    latitude_weights: bool | None = None
    fill_value: float | None = None
    size: Any = None
    space: Any = None
    # A run resumes on the same values, whatever it has recorded of their coordinates.
    wraps: Any = dataclasses.field(default=(None, None), compare=False)
    grid: Any = dataclasses.field(default=None, compare=False)
    step: Any = dataclasses.field(default=None, compare=False)
    units: Any = ()

    def __post_init__(self) -> None:
        # JSON has no tuples.
        object.__setattr__(self, "units", tuple(map(tuple, self.units)))
        object.__setattr__(self, "grid", self.grid and tuple(x and tuple(x) for x in self.grid))

    def for_files(self, axes: Any, fill_value: float | None) -> "FieldSpec":
        """The request for a saved model's fields in files that may be stored another way."""
        fill_value = self.fill_value if fill_value is None else fill_value
        axes = kinds.names_in(axes) or self.axes
        return dataclasses.replace(self, axes=axes, fill_value=fill_value)

    @property
    def is_forecast(self) -> bool:
        return not self.targets

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the output's channels."""
        return self.targets or self.variables

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one input of the model."""
        return (*self.size, self.history * len(self.variables) + len(self.constants))


TASK = Task(
    name="regression",
    suffix=UNET_SUFFIX,
    in_backbone=lambda module: False,
    preprocessing=FieldSpec,
    new_preprocessing=FieldSpec,
    keys={
        "unroll": (1, kinds.count_up_to(limits.HISTORY)),
        "data.axes": (None, kinds.optional(kinds.LIST)),
        "data.variables": (None, kinds.optional(kinds.LIST)),
        "data.constants": (None, kinds.optional(kinds.LIST)),
        "data.targets": (None, kinds.optional(kinds.LIST)),
        "data.boundary": (None, kinds.optional(kinds.BOUNDARY)),
        "data.latitude_weights": (None, kinds.optional(kinds.FLAG)),
        "data.fill_value": (None, kinds.optional(kinds.NUMBER)),
        "data.accept": (None, kinds.optional(kinds.LIST)),
        "augment.roll": (True, kinds.FLAG),
        "augment.negated": (None, kinds.optional(kinds.LIST)),
        "evaluation.rollout_steps": (ROLLOUT_STEPS, kinds.count_up_to(limits.ROLLOUT)),
    },
    metrics={
        "nrmse": Metric("nRMSE", "The error's RMS over the true field's RMS, after one step"),
        "vrmse": Metric("VRMSE", "The error's RMS over the true field's standard deviation"),
        "rollout_nrmse": Metric("Rollout nRMSE", "nRMSE, averaged over the steps of a rollout"),
        "rollout_vrmse": Metric("Rollout VRMSE", "VRMSE, averaged over the steps of a rollout"),
        "moved": Metric("Moved", "VRMSE between the last outputs of a start and a shifted copy"),
        "moved_without_anchor": Metric("Moved, no anchor", "That distance with the anchor off"),
    },
    score="vrmse",
    higher_is_better=False,
    flags={
        "predict": ("output", "overwrite", "steps", "start", "axes", "fill_value", "accept"),
        "evaluate": ("steps", "axes", "fill_value", "accept"),
    },
    as_lines=lambda answer: [
        f"{answer['input']} -> {', '.join(filter(None, (answer['arrays'], answer['film'])))}"
    ],
    code={
        "experiment": "shiftjax.training.tasks.regression:Regression",
        "audit": "shiftjax.cli.audits.fields:audit",
        "predict": "shiftjax.inference.fields.forecasts:write_forecasts",
    },
)
