"""What the audits of saved models of images share: their data, their shifts and their baseline."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from shiftjax.data import listing
from shiftjax.data.training_files import MOSTLY, HeldOut
from shiftjax.evaluation.audit.result import Audit, compare, described
from shiftjax.evaluation.audit.summary import Examples, gather
from shiftjax.evaluation.measures import Measure, Settings
from shiftjax.evaluation.sides import Bind, Side, contrast, with_weights
from shiftjax.frames.table import title
from shiftjax.log import say
from shiftjax.models.registry import is_source
from shiftjax.tasks.base import Subject
from shiftjax.weights.description import Description, Saved


class Data(NamedTuple):
    """Which images to audit on.

    Attributes:
        name: A folder, or the name of a TFDS set.
        split: None is the test or validation split, or else every image.
        limit: Takes only this many images, evenly spaced.
        skip_unreadable: Whether a damaged image is left out. None if the caller cannot ask for it.
        is_own: Whether they are the data of the run that is audited.
        reading: How they are read, by the names of the `data` keys.
        held_out: Takes the images that the model was trained on out of a split, with remarks.
    """

    name: str
    split: str | None
    data_dir: str | None = None
    limit: int | None = None
    skip_unreadable: bool | None = None
    is_own: bool = False
    reading: Mapping[str, Any] = {}
    held_out: HeldOut = lambda source: (source, [])

    @classmethod
    def of(cls, subject: Subject) -> Self:
        """A run's own data, unless the settings name other."""
        from shiftjax.data.record import record_of  # slow to import

        config, settings = subject.config, subject.settings
        name, split, data_dir = settings["data"], settings["split"], settings["data_dir"]
        skips = bool(settings["skip_unreadable"])
        if name is None:
            name, split = config["data.name"], split or config["data.eval_split"]
            data_dir = subject.chosen("data_dir", "data.data_dir")
            skips = skips or config.get("data.skip_unreadable", False)
        is_own = settings["data"] is None or (
            bool(config)
            and _place(name, data_dir) == _place(config["data.name"], config["data.data_dir"])
        )
        keys = [key for key in config if is_own and key.startswith("data.")]
        reading = {key.removeprefix("data."): config[key] for key in keys}
        reading |= {key: x for key, x in settings.items() if x is not None}

        seen = record_of(subject.source)
        seen = seen if is_own else dataclasses.replace(seen, names=())
        is_usual = is_own and settings["split"] is None and not is_source(config["model.name"])
        held_out = functools.partial(seen.held_out, asked=split, most=MOSTLY if is_usual else 1)
        return cls(name, split, data_dir, settings["examples"], skips, is_own, reading, held_out)


def _place(name: str, data_dir: str | None) -> str:
    path = listing.absolute(name, data_dir)
    return path if listing.is_remote(path) else os.path.realpath(path)


def shifts_of(subject: Subject) -> Settings:
    """The ranges and the seed: as they are given, or else the run's own."""
    return Settings.for_size(
        subject.saved.description.metadata.preprocessing.trained_size,
        max_shift=subject.chosen("max_shift", "evaluation.max_shift"),
        seed=subject.chosen("seed", "seed", 0),
        **{key: subject.settings[key] for key in ("worst_shift", "batch_size", "cases", "shifts")},
    )


def measured(
    saved: Saved,
    baseline: Side | None,
    measure_of: Callable[[Side, Bind, Settings], Measure],
    shifts: Settings,
    examples: Examples,
    remarks: Sequence[str],
) -> Audit:
    """Audits a model with and without its anchor, and beside a baseline with the same weights."""
    description, side, bind = saved.description, Side(saved.description), with_weights(saved)
    measures = [measure_of(x, bind, shifts) for x in (side, baseline) if x]
    audit, *others = gather(measures, examples, description.metadata.class_names)
    if remarks := [*_remarks(description, shifts, baseline), *remarks]:
        say(*remarks)
        every = {"remarks": [*examples.notes.get("remarks", ()), *remarks]}
        audit = dataclasses.replace(audit, circumstances={**audit.circumstances, **every})
    if baseline is None:
        return audit
    return compare(audit, described(others[0], baseline.circumstances), contrast(side, baseline))


def _remarks(description: Description, settings: Settings, baseline: Side | None) -> Iterator[str]:
    frame, views = description.frame, description.options["views"]
    if description.model.policy.landmark:
        yield "This model has a landmark, so no circular figure says anything of its layers."
    if frame is not None:
        yield f"The {title(frame)} steadies any network, so its figures say nothing of the layers."
    if baseline is not None and not baseline.chooses and views > 1:
        yield f"The baseline averages {views} views too."
    if description.spends_margin and settings.shifts != "whole":
        yield "The radius is a promise for whole pixels without noise, not for these shifts."
