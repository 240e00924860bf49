"""The arguments of the commands that open a saved model."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from shiftjax.cli.flags import Parser
from shiftjax.errors import UsageError
from shiftjax.layers.policy import CHOOSERS
from shiftjax.models.frames import FRAMES
from shiftjax.models.registry import FRAME_OPTIONS, POLICY_OPTIONS, backbone_of
from shiftjax.tasks import TASKS, Task
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Saved
from shiftjax.weights.loading import open_saved


class SourceParser(Parser):
    """Takes a source, `--adaptive`, `--frame`, `--views` and `--model.KEY=VALUE`."""

    def __init__(self, command: str, usage: str, description: str) -> None:
        super().__init__(
            command,
            f"SOURCE {usage} [--frame=FRAME] [--adaptive] [--model.KEY=VALUE ...]",
            description=description,
            epilog="--model.KEY=VALUE is an option of shiftjax.load, as in --model.image_size=384.",
        )
        self._command = command
        self.add_argument(
            "source",
            metavar="SOURCE",
            help="a run's folder, an export, or a Hugging Face name or folder",
        )
        self.add_argument(
            "--frame",
            choices=[*FRAMES, "none"],
            type=str.lower,
            help="crop steadies a model under real shifts; seam (for photos) and anchor (for data "
            "that wraps) make it exact under circular shifts of its resized input (default: as "
            "saved)",
        )
        self.add_argument(
            "--views", metavar="K", type=int, help="average K placements in the frame, at K passes"
        )
        self.add_argument(
            "--adaptive",
            action=argparse.BooleanOptionalAction,
            help="switch the adaptive modules on or off (default: as saved)",
        )

    def add_images(self) -> None:
        """Adds the arguments of a command that runs the model on files."""
        self.add_argument("inputs", metavar="INPUT", nargs="+", help="a file, or a folder of them")
        self.add_argument(
            "--skip_unreadable", action="store_true", help="name a damaged image, and go on"
        )
        self.add_argument("--batch_size", metavar="N", type=int, default=8, help="default: 8")

    def add_fields(self) -> Any:
        """Adds the flags of a command that runs a model of fields, and returns their group."""
        fields = self.add_argument_group("for a model of fields")
        fields.add_argument("--steps", metavar="N", type=int, help="of a rollout (default: 20)")
        fields.add_argument(
            "--axes", metavar="A,B,...", help="of a stored array, such as time,height,width"
        )
        fields.add_argument("--fill_value", metavar="X", type=float, help="marks what is missing")
        fields.add_argument(
            "--accept", metavar="A,B,...", help="differences from training, such as units,grid"
        )
        return fields

    def flags_for(self, task: Task, flags: argparse.Namespace) -> dict[str, Any]:
        """Returns the values of the task's own flags, and raises if another task's is given."""
        values, own = vars(flags), task.flags[self._command]
        for action in self._actions:
            owners = [x.name for x in TASKS.values() if action.dest in x.flags[self._command]]
            if owners and action.dest not in own and action.dest in self.given:
                raise UsageError(
                    f"{action.option_strings[0]} is for {' and '.join(owners)}, and this model is "
                    f"for {task.name}."
                )
        return {name: values[name] for name in own}

    def parse_with_options(
        self, arguments: Sequence[str]
    ) -> tuple[argparse.Namespace, dict[str, Any]]:
        """Returns the flags, and the options for `load`."""
        usual = ("num_classes", "dtype", "image_size", "window", *POLICY_OPTIONS)
        flags, options = self.parse(arguments, "model", lambda: usual)
        given = {
            key: x for key in ("adaptive", *FRAME_OPTIONS) if (x := vars(flags)[key]) is not None
        }
        if given.get("frame") == "none":
            given["frame"] = None
        for key in given.keys() & options.keys():
            if given[key] != options[key]:
                raise UsageError(f"--{key} and --model.{key} differ. Give only one of them.")
        return flags, given | options


def open_with_options(source: str, options: Mapping[str, Any]) -> tuple[Saved, Saved]:
    """Returns a model as it was saved and with the options, and says if those will disappoint."""
    original = open_saved(source)
    saved = adapt(original, options)
    before, after = (backbone_of(x.description.model) for x in (original, saved))
    was_fixed = not any(getattr(before.policy, name) for name in (*CHOOSERS, "landmark"))
    chooses = after.policy.adaptive_windows or after.policy.adaptive_merging
    if (
        was_fixed
        and chooses
        and len(after.depths) > 1
        and "num_classes" in saved.description.options
    ):
        print(
            "shiftjax: These weights were trained with fixed grids, so adaptive ones are a start "
            "for fine-tuning, and until then less steady under real shifts. To steady the model "
            "as it is, use --frame=crop.",
            file=sys.stderr,
        )
    return original, saved


def refuse_new_head(options: Mapping[str, Any]) -> None:
    for option in options.keys() & {"num_classes", "task"}:
        raise UsageError(f"--model.{option} would replace the trained head. Leave it out.")
