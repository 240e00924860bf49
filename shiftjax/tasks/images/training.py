"""What the tasks that label images share: their model, their preprocessing and their loss."""

import abc
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import FrozenConfigDict

from shiftjax.data import pixels
from shiftjax.data.pipeline.loader import Batches
from shiftjax.data.source import BUNDLED, Source
from shiftjax.errors import UsageError
from shiftjax.images.contract import SETTINGS, Contract
from shiftjax.models.registry import is_source, option_names
from shiftjax.ops.arrays import Pair
from shiftjax.tasks.experiment import Experiment, Request
from shiftjax.tasks.images.losses import Pairs, class_weights
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.loading import open_saved

# Any count serves for a step that is only compiled.
STAND_IN_EXAMPLES = 100_000
# The sets of TFDS whose background is black.
_MNIST_FAMILY = (
    *(BUNDLED, "emnist", "fashion_mnist", "kmnist"),
    *("mnist", "mnist_corrupted", "pneumonia_mnist"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageExperiment(Experiment):
    def __post_init__(self) -> None:
        """Raises now, and not during or after training, if a split does not suit the model."""
        sources = {id(x): x for x in (self.eval_source, self.validation_source)}
        if not self.preprocessing.raw:  # raw training images have been read for their statistics
            sources = {id(self.train_source): self.train_source, **sources}
        for source in sources.values():
            pixels.check(source, self.preprocessing, self.config.data.skip_unreadable)

    @property
    @abc.abstractmethod
    def examples(self) -> Any:
        """The training split, with its `batches`, their `shapes` and the devices' `finish`."""

    def load(self, **options: Any) -> Batches:
        batches: Batches = self.examples.batches(**options)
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
        weight, every = self.config.steadiness.weight, self.config.steadiness.every
        return Pairs(weight, self.config.augment.max_shift if weight else 0, every)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        names = self.train_source.class_names
        return class_weights(self.config.class_weights, names, self.class_counts)


def starting_point(
    request: Request, source: Source, new: Callable[..., Any]
) -> tuple[Saved | None, Any, dict[str, Any]]:
    """Returns the saved model that the config names, the preprocessing, and the keys it settles.

    The model is fitted to the task and the data. The preprocessing is the saved one or a `new` one,
    with whatever the config sets.
    """
    config, count = request.config, len(source.class_names)
    if (stated := config.model.get("num_classes", count)) != count:
        raise UsageError(
            f"model.num_classes is {stated}, but {config.data.name} has {count} classes. Leave it "
            "out to take the data's count."
        )
    for key in set(config.model).intersection(SETTINGS):
        raise UsageError(f"In training, model.{key} is called data.{key}. Set that instead.")
    saved = open_saved(config.model.name) if is_source(config.model.name) else None
    before: Any = saved and saved.description.metadata.preprocessing
    reading = _reading(request, source, before)
    settled = _settled(request, reading)
    if saved is None:
        return None, _configured(config, new(**reading)), settled

    options = _options(config, count)
    if (size := config.data.image_size) and options.setdefault("image_size", size) != size:
        raise UsageError("model.image_size and data.image_size differ. Set only one of them.")
    if "mean" in reading:
        options["channels"] = len(reading["mean"])
    elif len(getattr(before, "mean", ())) == 1:  # a grey model would lose the data's colours
        options.setdefault("channels", source.channels)
    saved = adapt(saved, {**options, "task": request.head}, seed=config.seed)
    usual = saved.description.metadata.preprocessing
    return saved, _configured(config, dataclasses.replace(usual, **reading)), settled


def _options(config: FrozenConfigDict, classes: int) -> dict[str, Any]:
    return {"num_classes": classes} | {key: x for key, x in config.model.items() if key != "name"}


def _settled(request: Request, reading: dict[str, Any]) -> dict[str, Any]:
    """The keys that the data has decided, which the run stores."""
    if not reading.get("raw"):
        return {"data.pixels": "photo"}
    unset = [x for x in ("mean", "std") if request.config.data[x] is None]
    measured = {f"data.{x}": request.stored.get(f"data.{x}", reading[x]) for x in unset}
    return {"data.pixels": "raw", **measured}


def _reading(request: Request, source: Source, before: Any) -> dict[str, Any]:
    """The attributes of the preprocessing that follow from the data, and not from a source.

    Nothing is `assumed` any longer, since the model learns whatever it is given now.
    """
    was_raw, blank = bool(getattr(before, "raw", None)), dataclasses.asdict(Contract())
    is_raw = _is_raw(request.config, source, was_raw)
    if (run := request.resumed) and is_raw == bool(run.metadata.preprocessing.raw):
        return dataclasses.asdict(run.metadata.preprocessing)
    if is_raw:
        return blank | pixels.measured(source, request.config.data)
    blank["bits"] = pixels.bits_of(source)
    if before and not was_raw:
        del blank["raw"]  # another count of channels may set it
        return blank
    # The mean is also the background. A TFDS set's fingerprint starts with its name.
    is_black = re.split(r"\W", source.fingerprint)[0] in _MNIST_FAMILY
    mean, std = (0.0, 0.5) if is_black else (0.5, 0.25)
    return {**blank, "mean": (mean,) * source.channels, "std": (std,) * source.channels}


def _is_raw(config: FrozenConfigDict, source: Source, was_raw: bool) -> bool:
    if (data := config.data).pixels is not None:
        return bool(data.pixels == "raw")
    given = {"data.mean": data.mean, "data.std": data.std}
    given["augment.rand_augment"] = config.augment.rand_augment
    for_photos = [key for key, value in given.items() if value is not None]
    is_raw = was_raw or data.fill_value is not None or pixels.are_scientific(source)
    if (is_raw := is_raw and data.bits is None) and for_photos:
        remedy = f"To keep all that they hold, set {' and '.join(for_photos)} to None."
        if "augment.rand_augment" not in for_photos:
            remedy += " If that is in the files' own units, set data.pixels=raw instead."
        raise UsageError(
            f"{for_photos[0]} is for photos, and these images would be read raw. {remedy} To "
            "read only 8 bits of three bands, set data.pixels=photo."
        )
    return is_raw


def _configured(config: FrozenConfigDict, usual: Any) -> Any:
    data, channels = config.data, len(usual.mean)
    keys = ("image_size", "enlarge", "crop_fraction", "mean", "std")
    settings = {key: data[key] for key in keys if data[key] is not None}
    for key in settings.keys() & {"mean", "std"}:
        if np.size(data[key]) not in (1, channels):
            raise UsageError(f"data.{key} is {data[key]}, but the input has {channels} channel(s).")
        settings[key] = tuple(np.broadcast_to(np.array(data[key], float), channels).tolist())
    return dataclasses.replace(usual, **settings).with_settings(data)


def described(
    config: FrozenConfigDict, pretrained: Saved | None, metadata: Metadata, size: int | Pair
) -> Description:
    """Returns the model to train. `size` is what new position tables are made for."""
    if pretrained is not None:
        return dataclasses.replace(pretrained.description, metadata=metadata, task=config.task)
    name, options = config.model.name, _options(config, len(metadata.class_names))
    if "image_size" in option_names(name):
        options.setdefault("image_size", size)
    return Description.of(name, options, metadata, config.task)


def check_size(config: FrozenConfigDict, stride: int, key: str, size: int | Sequence[int]) -> None:
    if np.min(size) < stride:
        raise UsageError(f"{config.model.name} needs a {key} of at least {stride}, got {size}.")


def check_shifts(config: FrozenConfigDict, size: Pair) -> None:
    """Raises if a shift in training could move an input out of view altogether."""
    if (shift := config.augment.max_shift) >= min(size):
        raise UsageError(
            f"Shifts of ±{shift} pixels are too large for inputs of {size[0]}×{size[1]}. Lower "
            "augment.max_shift."
        )
