"""One label for each pixel."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax.data import loader
from shiftjax.data.segmentation import augmentation, sources
from shiftjax.data.segmentation.labels import IGNORED, Labelling
from shiftjax.errors import UsageError
from shiftjax.evaluation import mask_metrics, tiling
from shiftjax.ops.arrays import Pair, as_pair
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.training.experiment import Experiment
from shiftjax.weights.description import Metadata

_LARGEST_USUAL_CROP = 256


class Segmentation(Experiment):
    task = "segmentation"

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        data = config.data
        labelling = Labelling(
            data.class_names, config.model.get("num_classes"), data.ignore_label, data.colours
        )
        self.train_source, self.eval_source = sources.open_sources(
            data.name, (data.train_split, data.eval_split), data.data_dir, labelling
        )
        class_names, channels = self.train_source.class_names, self.train_source.channels
        # The tile depends on the scaling, so it is settled afterwards.
        usual = self._open_source(class_names) or DensePreprocessing(
            image_size=None, tile=(1, 1), **self._usual_colours(channels)
        )
        if len(usual.mean) < channels:
            warnings.warn(f"{config.model.name} is grey, so the colours are lost.", stacklevel=2)
        scaling = dataclasses.replace(self._with_settings(usual), keep_aspect=True)
        self.crop_size, tile = self._crop_and_tile(scaling)
        self.preprocessing: DensePreprocessing = dataclasses.replace(scaling, tile=tile)
        self._describe(Metadata(class_names, self.preprocessing), max(self.crop_size))

        self._check_size("augment.crop_size", self.crop_size)
        self._check_size("evaluation.tile", tile)
        if min(self._view(config.evaluation.max_shift)) <= 0:
            raise UsageError(
                f"A tile of {tile} leaves no view of {self.model.stride} pixels to move by "
                f"±{config.evaluation.max_shift}. Lower evaluation.max_shift, or raise "
                "evaluation.tile."
            )
        devices = jax.device_count()
        self._tiles_per_call = devices * tiling.tiles_per_device(tile, config.batch_size // devices)

    def training_batches(self, steps: range) -> Iterable[loader.Batch]:
        config = self.config
        settings = {**config.augment, "crop_size": self.crop_size}
        return loader.training_batches(
            self.train_source.records,
            functools.partial(augmentation.augment, preprocessing=self.preprocessing, **settings),
            batch_size=config.batch_size,
            seed=config.seed,
            steps=steps,
        )

    def objective(
        self, model: nn.Module, batch: Mapping[str, jax.Array]
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        labels, weight = batch["label"], self.config.auxiliary_weight
        logits, auxiliary = model(batch["image"], train=True, auxiliary=True)
        loss = cross_entropy(logits, labels)
        if auxiliary is not None:
            loss += weight * cross_entropy(auxiliary, labels)
        hits = jnp.argmax(logits, axis=-1) == labels
        return loss, {"pixel_accuracy": 100 * _mean_over_labelled(hits, labels)}

    def accuracy(self, variables: Any) -> dict[str, Any]:
        names, tile = self.eval_source.class_names, self.preprocessing.tile
        segment = self.forward(self.model, variables)
        outputs = tiling.tiled_logits(segment, self._images(), tile, self._tiles_per_call)
        confusion = np.zeros((len(names), len(names)), np.int64)
        for record, logits in zip(self.eval_source.records, outputs, strict=True):
            predicted = tiling.classes_at(logits, record.size)
            confusion += mask_metrics.confusion_matrix(record.read_classes(), predicted, len(names))
        figures = mask_metrics.accuracy(confusion)
        return {**figures._asdict(), "class_iou": dict(zip(names, figures.class_iou, strict=True))}

    def consistency(self, variables: Any) -> dict[str, float]:
        max_shift, tile = self.config.evaluation.max_shift, self.preprocessing.tile

        @functools.cache
        def measure(model: nn.Module, boundary: str, size: Pair) -> float:
            return mask_metrics.consistency(
                self.forward(model, variables),
                self._images(),
                size=size,
                boundary=boundary,
                max_shift=max_shift,
                seed=self.config.seed,
                batch_size=self._tiles_per_call,
            )

        bare = self._unanchored_model if self.model.policy.anchored else self.model
        return {
            "mascc": measure(self.model, "circular", tile),
            # At other sizes the model centres its input, which would stand in for the anchor.
            "mascc_without_anchor": measure(bare, "circular", self._view(0)),
            "massc": measure(self.model, "open", self._view(max_shift)),
        }

    def circumstances(self) -> dict[str, Any]:
        source, tile = self.eval_source, list(self.preprocessing.tile)
        shared = {**super().circumstances(), "split": source.split}
        return {"examples": len(source.records), **shared, "tile": tile}

    def _images(self) -> Iterator[np.ndarray]:
        return (self.preprocessing(record.read_image()) for record in self.eval_source.records)

    def _view(self, margin: int) -> Pair:
        """The largest size that the model's stride divides, within a tile less its margins."""
        stride = self.model.stride
        rows, columns = ((n - 2 * margin) // stride * stride for n in self.preprocessing.tile)
        return rows, columns

    def _crop_and_tile(self, scaling: DensePreprocessing) -> tuple[Pair, Pair]:
        """Fills in the sizes that the config leaves open, from those of the training images."""
        sizes = [scaling.scaled_size(record.size) for record in self.train_source.records]
        typical = np.minimum(np.median(sizes, axis=0), _LARGEST_USUAL_CROP).astype(int).tolist()
        crop = as_pair("crop_size", self.config.augment.crop_size or tuple(typical))
        fits_whole = len(set(sizes)) == 1 and math.prod(sizes[0]) <= tiling.PIXELS_PER_DEVICE
        return crop, as_pair(
            "tile", self.config.evaluation.tile or (sizes[0] if fits_whole else crop)
        )


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean over the batch's labelled pixels, or zero if it has none."""
    targets = jax.nn.one_hot(labels, logits.shape[-1])  # all zero for an ignored pixel
    return _mean_over_labelled(optax.softmax_cross_entropy(logits.astype(float), targets), labels)


def _mean_over_labelled(values: jax.Array, labels: jax.Array) -> jax.Array:
    labelled = labels != IGNORED
    return jnp.sum(values, where=labelled) / jnp.maximum(jnp.sum(labelled), 1)
