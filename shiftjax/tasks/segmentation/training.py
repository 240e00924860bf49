"""One label for each pixel."""

import contextlib
import dataclasses
import functools
import math
import warnings
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax.data.source import BUNDLED, Source, spaced
from shiftjax.errors import UsageError
from shiftjax.evaluation.confusion import Confusion
from shiftjax.evaluation.shifts import view_size
from shiftjax.evaluation.sides import Side
from shiftjax.frames.table import spends_margin
from shiftjax.log import say
from shiftjax.models.registry import is_source
from shiftjax.ops import crops
from shiftjax.ops.arrays import Pair, as_pair
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.tasks.experiment import Batch, Loss, Request, Start, by_class, pooled
from shiftjax.tasks.images import training as shared
from shiftjax.tasks.segmentation import tiling
from shiftjax.tasks.segmentation.data import sources
from shiftjax.tasks.segmentation.data.batches import TrainingScenes
from shiftjax.tasks.segmentation.data.labels import IGNORED, MEANINGS, SETTINGS, Labelling
from shiftjax.tasks.segmentation.measure import SegmenterMeasure, example_at
from shiftjax.tasks.segmentation.metrics import class_ious
from shiftjax.weights.description import Description, Metadata, numbered_classes
from shiftjax.weights.loading import open_saved

_LARGEST_USUAL_CROP = 256
# The masks whose pixels are counted for balanced weights.
_COUNTED = 2000


class SegmenterExperiment(shared.ImageExperiment):
    @staticmethod
    def open_splits(request: Request) -> list[Source]:
        config, labelling = request.config, _labelling(request)
        classes, crop = config.model.get("num_classes"), config.augment.crop_size
        if request.without_data and crop is not None:  # otherwise the crop follows from the images
            unread: Any = None
            record = sources.Record(as_pair("crop_size", crop), unread, lambda: np.zeros(1, int))
            records, names = [record] * shared.STAND_IN_EXAMPLES, numbered_classes(classes)
            return [sources.MaskSource(records, names, 3, x) for x in request.splits]
        if request.resumed:
            with contextlib.suppress(UsageError):  # of other masks, the checkpoint says more
                return _reopen(request, labelling, request.resumed.metadata)
        if is_source(config.model.name) and not labelling.has(*MEANINGS):
            with contextlib.suppress(UsageError):  # it may be about to learn other classes
                if (model := open_saved(config.model.name).description.metadata).labels:
                    return _open(request, labelling, model)
        return _open(request, labelling)

    @staticmethod
    def describe(request: Request, source: Source) -> Start:
        config = request.config
        assert isinstance(source, sources.MaskSource)
        # The tile depends on the scaling, so it is settled afterwards.
        new = functools.partial(DensePreprocessing, image_size=None, tile=(1, 1))
        pretrained, scaling, settled = shared.starting_point(request, source, new)
        scaling = dataclasses.replace(scaling, keep_aspect=True)
        if scaling.raw and config.augment.colour:
            say("augment.colour is for photos, so these images keep their values.")
        if len(scaling.mean) < source.channels and not scaling.raw:
            warnings.warn(f"{config.model.name} is grey, so the colours are lost.", stacklevel=2)

        options = pretrained.description.options if pretrained else config.model
        crop, is_cropping = _crop_size(config, source, scaling), spends_margin(options.get("frame"))
        seen = crops.crop_size(crop, None) if is_cropping else crop
        size, *others = {scaling.scaled_size(record.size) for record in source.records}
        # Tiles can follow the content only in an image that is larger than they are.
        is_whole = not others and math.prod(size) <= tiling.PIXELS_PER_DEVICE and not is_cropping
        tile = config.evaluation.tile or (size if is_whole else seen)
        tiled = dataclasses.replace(scaling, tile=tile)
        metadata = Metadata(source.class_names, tiled, labels=source.labels)
        description = shared.described(config, pretrained, metadata, max(seen))
        _check_sizes(config, description, crop, as_pair("tile", tile))
        return Start(description, pretrained, settled)

    @functools.cached_property
    def crop_size(self) -> Pair:
        return _crop_size(self.config, self.train_source, self.preprocessing)

    def class_counts(self) -> np.ndarray:
        records, names = self.train_source.records, self.train_source.class_names
        masks = (records[i].read_classes() for i in spaced(len(records), _COUNTED))
        return np.sum([np.bincount(x[x != IGNORED], minlength=len(names)) for x in masks], 0)

    @functools.cached_property
    def examples(self) -> TrainingScenes:
        augment, margin = self.config.augment, self.pairs.margin
        return TrainingScenes(
            self.train_source, self.preprocessing, augment, self.crop_size, margin
        )

    def augment(self, key: jax.Array, batch: Batch) -> Batch:
        return self.pairs.cut(key, self.examples.finish(batch), ("image", "label"))

    def objective(self, model: nn.Module, batch: Batch) -> Loss:
        images, labels = (self.pairs.rows(batch[name]) for name in ("image", "label"))
        if self.description.spends_margin:
            crop: Any = self.model.frame.placement
            labels = jnp.where(crop.seen(images), labels, IGNORED)  # not its margin
        logits, auxiliary = model(images, train=True, auxiliary=True)
        loss = cross_entropy(logits, labels, self.weights)
        if auxiliary is not None:
            loss += self.config.auxiliary_weight * cross_entropy(auxiliary, labels, self.weights)
        hits = jnp.argmax(logits, axis=-1) == labels
        metrics = {"pixel_accuracy": 100 * _mean_over_labelled(hits, labels)}
        return self.pairs.with_loss(loss, metrics, logits, batch)

    def evaluate(self, variables: Any, source: Source, *, shifts: bool) -> dict[str, Any]:
        config, layout, names = self.config, self.layout, source.class_names
        at_once = config.batch_size // (config.microbatches * layout.mesh.size)
        tiles = layout.local.mesh.size * tiling.tiles_per_device(self.preprocessing.tile, at_once)
        measure = SegmenterMeasure.of(
            Side(self.description), self.bind(variables), self.settings(tiles)
        )
        own = range(self.host.index, len(source.records), self.host.count)
        examples = (example_at(source, self.preprocessing, index) for index in own)
        outcomes = measure.outcomes(examples) if shifts else measure.accuracies(examples)
        keys = ["labelled", *["mascc", "mascc_without_anchor", "massc"] * shifts]
        outcomes = (confusion := Confusion(names)).counting(outcomes)
        shapes = {"miou": (2, len(names)), **dict.fromkeys(keys, ())}
        metrics, sums = pooled(outcomes, shapes, measure.metrics)
        overlaps, labelled = sums["miou"][0], sums["labelled"][0]
        return {
            **metrics,
            "pixel_accuracy": float(100 * overlaps[0].sum() / labelled),
            "class_iou": dict(zip(names, class_ious(overlaps), strict=True)),
            **by_class(confusion, names),
        }

    def circumstances(self) -> dict[str, Any]:
        examples, tile = len(self.eval_source.records), list(self.preprocessing.tile)
        return {"examples": examples, **super().circumstances(), "tile": tile}


def _labelling(request: Request) -> Labelling:
    config, chosen = request.config, request.given
    settings = {key: config.data[key] for key in SETTINGS}
    if config.data.name == BUNDLED:  # it would refuse what a stored run has filled in
        settings = {key: x for key, x in settings.items() if f"data.{key}" in chosen}
    asked = [key for key in SETTINGS if chosen.get(f"data.{key}") is not None]
    return Labelling(num_classes=config.model.get("num_classes"), given=asked, **settings)


def _open(request: Request, labelling: Labelling, model: Metadata | None = None) -> list[Any]:
    data = request.config.data
    return sources.open_sources(data.name, request.splits, data.data_dir, labelling, model)


def _reopen(request: Request, labelling: Labelling, model: Metadata) -> list[Source]:
    """The stored run says what the labels mean. A config that differs from it is refused later."""
    settled: dict[str, Any] = {key: getattr(Labelling, key) for key in MEANINGS if model.labels}
    settled |= {"num_classes": len(model.class_names), "class_names": None, "given": ()}
    labelling = dataclasses.replace(labelling, is_stored=not model.labels, **settled)
    opened = _open(request, labelling, model if model.labels else None)
    names, labels = model.class_names, model.labels
    return [dataclasses.replace(x, class_names=names, labels=labels) for x in opened]


def _crop_size(config: ConfigDict, source: Source, scaling: DensePreprocessing) -> Pair:
    """The config's crop, or else the size of a typical training image."""
    sizes = [scaling.scaled_size(record.size) for record in source.records]
    typical = np.minimum(np.median(sizes, axis=0), _LARGEST_USUAL_CROP).astype(int).tolist()
    return as_pair("crop_size", config.augment.crop_size or tuple(typical))


def _check_sizes(config: ConfigDict, description: Description, crop: Pair, tile: Pair) -> None:
    """Raises now, and not after training, if the model cannot take one of its inputs."""
    stride, max_shift = description.model.stride, config.evaluation.max_shift
    shared.check_size(config, stride, "augment.crop_size", crop)
    shared.check_size(config, stride, "evaluation.tile", tile)
    shared.check_shifts(config, crop)
    if min(view := view_size(tile, stride, max_shift)) <= 0:
        raise UsageError(
            f"A tile of {tile} leaves no view of {stride} pixels to move by ±{max_shift}. Lower "
            "evaluation.max_shift, or raise evaluation.tile."
        )
    least = max(crops.SMALLEST_SIDE + 3, math.ceil(8 * stride / 7))
    for key, size in {"augment.crop_size": crop, "evaluation.tile": view}.items():
        if description.spends_margin and min(size) < least:
            raise UsageError(
                f"The crop frame needs views of {least} pixels a side, and gets {size}. "
                f"Raise {key}."
            )


def cross_entropy(
    logits: jax.Array, labels: jax.Array, weights: np.ndarray | None = None
) -> jax.Array:
    """The mean over the batch's labelled pixels, or zero if it has none."""
    targets = jax.nn.one_hot(labels, logits.shape[-1])  # all zero for an ignored pixel
    if weights is not None:
        targets *= weights[None, None, None]
    return _mean_over_labelled(optax.softmax_cross_entropy(logits.astype(float), targets), labels)


def _mean_over_labelled(values: jax.Array, labels: jax.Array) -> jax.Array:
    labelled = labels != IGNORED
    return jnp.sum(values, where=labelled) / jnp.maximum(jnp.sum(labelled), 1)
