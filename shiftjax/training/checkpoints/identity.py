"""What makes two runs the same run, so that one may resume the other."""

import json
from collections.abc import Mapping
from typing import Any

from etils import epath

from shiftjax.models.registry import is_source
from shiftjax.tasks import settings_of
from shiftjax.tasks.experiment import FILE_LIST, Experiment
from shiftjax.training.config import defaults, flatten, idle_keys
from shiftjax.weights.description import Description
from shiftjax.weights.migrations import Stored

PATHS = {"data.name", "data.data_dir", "model.name", "compilation_cache"}


def values_of(experiment: Experiment) -> dict[str, Any]:
    """Every key and model option, and the fingerprint of the data, as a checkpoint stores them."""
    values = flatten(experiment.config) | {FILE_LIST: experiment.train_source.fingerprint}
    return _completed(values, experiment.description)


def differences(stored: Stored, experiment: Experiment) -> list[str]:
    """Says how an experiment differs from a checkpoint's config and description."""
    saved = Description.from_json(stored.description)
    old, new = _completed(stored.config, saved), values_of(experiment)
    # With a fingerprint the data's name is only its place. Without one, it is all there is.
    ignored = {"model.remat", "data.name" if old.get(FILE_LIST) == new[FILE_LIST] else ""}
    ignored.update(key for key, x in settings_of("train").items() if x.on_resume == "any")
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
    return dict(json.loads(json.dumps({**defaults(), **values, **options})))


def _moved(old: str, new: str) -> bool:
    """Tells whether the folder of pretrained weights `new` may be the one that was at `old`."""
    before, now = (epath.Path(name).expanduser() for name in (old, new))
    if old == new or not is_source(new) or not now.is_dir():
        return False
    return not before.exists() or before.resolve() == now.resolve()
