"""What makes two runs the same run, so that one may resume the other."""

import json
from collections.abc import Mapping
from typing import Any

from etils import epath

from shiftjax.training.config import flatten, idle_keys, is_source, with_earlier_values
from shiftjax.training.experiment import Experiment
from shiftjax.weights.description import Description

FILE_LIST = "the training data"
PATHS = {"data.name", "data.data_dir", "model.name", "compilation_cache"}
# These say how and where the recipe is carried out and what is reported, not what it is.
_MAY_CHANGE = (
    *("log_every", "eval_every", "checkpoint_every", "keep_checkpoints", "profile_steps"),
    *("fsdp", "microbatches", "model.remat", "compilation_cache"),
    *("data.data_dir", "data.workers", "data.skip_unreadable", "data.accept"),
    *("data.eval_split", "data.validation_split", "evaluation.max_shift"),
    *("evaluation.rollout_steps", "data.encoding", "data.split_column"),
    "total_epochs",  # it is compared as total_steps
)


def settings_of(experiment: Experiment) -> dict[str, Any]:
    """Every key and model option, and the fingerprint of the data, as a checkpoint stores them."""
    values = flatten(experiment.config) | {FILE_LIST: experiment.train_source.fingerprint}
    return _completed(values, experiment.description)


def differences(stored: Mapping[str, Any], saved: Description, experiment: Experiment) -> list[str]:
    """Says how an experiment differs from a checkpoint's config and description."""
    old, new = _completed(stored, saved), settings_of(experiment)
    # With a fingerprint the data's name is only its place. Without one, it is all there is.
    ignored = {*_MAY_CHANGE, "data.name" if old.get(FILE_LIST) == new[FILE_LIST] else ""}
    ignored.update(idle_keys(old))
    if FILE_LIST not in old:
        ignored.add(FILE_LIST)
    if saved.name == experiment.description.name and _moved(old["model.name"], new["model.name"]):
        ignored.add("model.name")
    found = [
        f"{key} was {old.get(key)!r} and is now {value!r}"
        for key, value in new.items()
        if key not in ignored and old.get(key) != value
    ]
    if not found and saved.metadata != experiment.description.metadata:
        return ["the data has other classes or another preprocessing"]
    return found


def _completed(values: Mapping[str, Any], description: Description) -> dict[str, Any]:
    """A key or an option that was added since a save gets its default."""
    options = {f"model.{name}": value for name, value in description.options.items()}
    merged = {**with_earlier_values(values, description.task), **options, "task": description.task}
    return dict(json.loads(json.dumps(merged)))


def _moved(old: str, new: str) -> bool:
    """Tells whether the folder of pretrained weights `new` may be the one that was at `old`."""
    before, now = (epath.Path(name).expanduser() for name in (old, new))
    if old == new or not is_source(new) or not now.is_dir():
        return False
    return not before.exists() or before.resolve() == now.resolve()
