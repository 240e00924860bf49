"""What the tasks that label images share: their model, their preprocessing and their loss."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from shiftjax.data import pixels
from shiftjax.data.pipeline.loader import Batches
from shiftjax.data.source import Source
from shiftjax.data.training_files import say
from shiftjax.errors import UsageError
from shiftjax.models.registry import option_names
from shiftjax.ops.arrays import Pair
from shiftjax.training.class_weights import class_weights
from shiftjax.training.config import is_source
from shiftjax.training.experiment import Experiment
from shiftjax.training.steadiness import Pairs
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.loading import open_saved


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageExperiment(Experiment):
    def __post_init__(self) -> None:
        """Raises now, and not after training, if a split has other bands than the model."""
        if (kind := self.preprocessing.raw) and not self.config.data.skip_unreadable:
            form = pixels.Format(len(self.preprocessing.mean), kind, "")
            pixels.check_format(self.eval_source, form)
            if self.validation_source is not self.eval_source:
                pixels.check_format(self.validation_source, form)

    @property
    @abc.abstractmethod
    def examples(self) -> Any:
        """The training split, with its `batches`, their `shapes` and the devices' `finish`."""

    def training_batches(self, steps: range) -> Batches:
        config = self.config
        batches: Batches = self.examples.batches(
            batch_size=config.batch_size,
            seed=config.seed,
            steps=steps,
            host=self.host,
            workers=config.data.workers,
        )
        return batches

    def batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return {
            key: jax.ShapeDtypeStruct((self.config.batch_size, *shape), dtype)
            for key, (shape, dtype) in self.examples.shapes().items()
        }

    @abc.abstractmethod
    def class_counts(self) -> np.ndarray:
        """Returns how often each class occurs in training."""

    @functools.cached_property
    def pairs(self) -> Pairs:
        return Pairs.of(self.config)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        names = self.train_source.class_names
        return class_weights(self.config.class_weights, names, self.class_counts)


def starting_point(config: ConfigDict, source: Source, new: Any) -> tuple[Saved | None, Any]:
    """Returns the saved model that the config names, if any, and the preprocessing.

    The model is fitted to the task and the data. The preprocessing is the saved one or a `new` one,
    with whatever the config sets. What the data settles is written into the config.
    """
    options = {"num_classes": (count := len(source.class_names)), **config.model}
    if (stated := options["num_classes"]) != count:
        raise UsageError(
            f"model.num_classes is {stated}, but {config.data.name} has {count} classes. Leave it "
            "out to take the data's count."
        )
    saved = open_saved(name) if is_source(name := options.pop("name")) else None
    before: Any = saved and saved.description.metadata.preprocessing
    was_raw = bool(getattr(before, "raw", None))
    # The mean is also the background, which in the MNIST family is black.
    mean, std = (0.0, 0.5) if "mnist" in config.data.name else (0.5, 0.25)
    colours: dict[str, Any] = {
        "mean": (mean,) * source.channels,
        "std": (std,) * source.channels,
        "raw": None,
    }
    if _settle_pixels(config, source, was_raw) == "raw":
        colours = _measured(config, source)
    elif saved and not was_raw:
        colours = {}
    if saved is None:
        return None, _configured(config, new(**colours))

    if (size := config.data.image_size) and options.setdefault("image_size", size) != size:
        raise UsageError("model.image_size and data.image_size differ. Set only one of them.")
    options |= {"channels": len(colours["mean"])} if colours else {}
    saved = adapt(saved, {**options, "task": config.task}, seed=config.seed)
    usual = dataclasses.replace(saved.description.metadata.preprocessing, **colours)
    return saved, _configured(config, usual)


def _settle_pixels(config: ConfigDict, source: Source, was_raw: bool) -> str:
    data = config.data
    if data.pixels is None:
        given = {"data.mean": data.mean, "data.std": data.std}
        given["augment.rand_augment"] = config.augment.rand_augment
        for_photos = [key for key, value in given.items() if value is not None]
        is_raw = was_raw or pixels.are_scientific(source)
        if is_raw and for_photos:
            remedy = f"To keep all that the images hold, set {' and '.join(for_photos)} to None."
            if "augment.rand_augment" not in for_photos:
                remedy += " If that is in the files' own units, set data.pixels=raw instead."
            if not pixels.can_be_photos(source):
                raise UsageError(f"{for_photos[0]} is for photos, and these are none. {remedy}")
            message = f"{for_photos[0]} is for photos, so only 8 bits of three bands are read."
            warnings.warn(f"{message} {remedy}", stacklevel=1)
        data.pixels = "raw" if is_raw and not for_photos else "photo"
    return str(data.pixels)


def _measured(config: ConfigDict, source: Source) -> dict[str, Any]:
    data = config.data
    form = pixels.format_of(source, max(np.size(data.mean), np.size(data.std)))
    mean, std = (0.0,) * form.bands, (1.0,) * form.bands
    if data.mean is None or data.std is None:
        mean, std = pixels.statistics(source, form, data.skip_unreadable)
        data.mean = mean if data.mean is None else data.mean
        data.std = std if data.std is None else data.std
    say([f"Reading {form.bands} band(s) of {form.kind} values at their full range.{form.remark}"])
    return {"mean": mean, "std": std, "raw": form.kind}


def _configured(config: ConfigDict, usual: Any) -> Any:
    data, channels = config.data, len(usual.mean)
    keys = ("image_size", "enlarge", "crop_fraction", "mean", "std")
    settings = {key: data[key] for key in keys if data[key] is not None}
    for key in settings.keys() & {"mean", "std"}:
        if np.size(data[key]) not in (1, channels):
            raise UsageError(f"data.{key} is {data[key]}, but the input has {channels} channel(s).")
        settings[key] = tuple(np.broadcast_to(np.array(data[key], float), channels).tolist())
    return dataclasses.replace(usual, **settings)


def described(
    config: ConfigDict, pretrained: Saved | None, metadata: Metadata, size: int | Pair
) -> Description:
    """Returns the model to train. `size` is what new position tables are made for."""
    if pretrained is not None:
        return dataclasses.replace(pretrained.description, metadata=metadata)
    options = {"num_classes": len(metadata.class_names), **config.model}
    if "image_size" in option_names(name := options.pop("name")):
        options.setdefault("image_size", size)
    return Description.of(name, options, metadata, config.task)


def check_size(config: ConfigDict, stride: int, key: str, size: int | Sequence[int]) -> None:
    if np.min(size) < stride:
        raise UsageError(f"{config.model.name} needs a {key} of at least {stride}, got {size}.")


def check_shifts(config: ConfigDict, size: Pair) -> None:
    """Raises if a shift in training could move an input out of view altogether."""
    if (shift := config.augment.max_shift) >= min(size):
        raise UsageError(
            f"Shifts of ±{shift} pixels are too large for inputs of {size[0]}×{size[1]}. Lower "
            "augment.max_shift."
        )
