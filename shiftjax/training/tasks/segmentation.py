"""One label for each pixel."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax.data.pipeline import loader
from shiftjax.data.segmentation import augmentation, datasets
from shiftjax.data.segmentation.labels import IGNORED, Labelling
from shiftjax.errors import UsageError
from shiftjax.evaluation import mask_metrics
from shiftjax.inference import tiling
from shiftjax.models.framed_model import FramedModel
from shiftjax.ops import crops
from shiftjax.ops.arrays import Pair, as_pair
from shiftjax.preprocessing import DensePreprocessing
from shiftjax.training.distributed import hosts
from shiftjax.training.experiment import STAND_IN_EXAMPLES, Experiment
from shiftjax.weights.description import Metadata, numbered_classes

_LARGEST_USUAL_CROP = 256


class Segmentation(Experiment):
    task = "segmentation"
    score = "miou"

    def __init__(
        self, config: ConfigDict, devices: Sequence[Any] | None = None, without_data: bool = False
    ) -> None:
        super().__init__(config, devices)
        self._take_splits(self._stand_ins if without_data else self._open_splits)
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
        self._describe(Metadata(class_names, self.preprocessing), max(self._seen(self.crop_size)))

        self._check_size("augment.crop_size", self.crop_size)
        self._check_size("evaluation.tile", tile)
        if min(self._view(config.evaluation.max_shift)) <= 0:
            raise UsageError(
                f"A tile of {tile} leaves no view of {self.model.stride} pixels to move by "
                f"±{config.evaluation.max_shift}. Lower evaluation.max_shift, or raise "
                "evaluation.tile."
            )
        if self._is_cropping:
            self._check_margins()
        at_once = config.batch_size // (config.microbatches * self.layout.mesh.size)
        self._tiles_per_call = self.layout.local.mesh.size * tiling.tiles_per_device(tile, at_once)

    def training_batches(self, steps: range) -> loader.Batches:
        config = self.config
        settings = {key: config.augment[key] for key in ("scale", "colour", "max_shift", "flip")}
        settings["crop_size"] = self.crop_size
        return loader.training_batches(
            self.train_source.records,
            functools.partial(augmentation.augment, preprocessing=self.preprocessing, **settings),
            batch_size=config.batch_size,
            seed=config.seed,
            steps=steps,
            host=self.host,
            workers=config.data.workers,
        )

    def batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        shape = (self.config.batch_size, *self.crop_size)
        return {
            "image": jax.ShapeDtypeStruct((*shape, len(self.preprocessing.mean)), np.float32),
            "label": jax.ShapeDtypeStruct(shape, np.int32),
        }

    def augment(self, key: jax.Array, batch: Mapping[str, jax.Array]) -> Mapping[str, jax.Array]:
        """The loss ignores the margin that a crop frame leaves unseen."""
        if not (self._is_cropping and isinstance(model := self.model, FramedModel)):
            return batch
        seen = model.frame.seen(batch["image"])
        return {**batch, "label": jnp.where(seen, batch["label"], IGNORED)}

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

    def accuracy(self, variables: Any, source: Any = None) -> dict[str, Any]:
        source = source or self.eval_source
        names, tile = source.class_names, self.preprocessing.tile
        records = [source.records[index] for index in self._own_indices(source)]
        segment = self.forward(self.model, variables, self.description.placed_method)
        outputs = tiling.tiled_logits(
            segment, self._images(source), tile, self._tiles_per_call, follow=self._is_cropping
        )
        confusion = np.zeros((len(names), len(names)), np.int64)
        for record, logits in zip(records, outputs, strict=True):
            predicted = tiling.classes_at(logits, record.size)
            confusion += mask_metrics.confusion_matrix(record.read_classes(), predicted, len(names))
        figures = mask_metrics.accuracy(hosts.total(confusion))
        return {**figures._asdict(), "class_iou": dict(zip(names, figures.class_iou, strict=True))}

    def consistency(self, variables: Any) -> dict[str, float]:
        max_shift, tile = self.config.evaluation.max_shift, self.preprocessing.tile

        @functools.cache
        def measure(model: nn.Module, boundary: str, size: Pair) -> float:
            return mask_metrics.consistency(
                self.forward(model, variables),
                self._images(self.eval_source),
                size=size,
                boundary=boundary,
                max_shift=max_shift,
                seed=self.config.seed,
                batch_size=self._tiles_per_call,
                indices=self._own_indices(self.eval_source),
                pool=hosts.total,
            )

        bare = self.description.unanchored_model if self.description.anchored else self.model
        return {
            "mascc": measure(self.model, "circular", tile),
            # At other sizes the model centres its input, which would stand in for the anchor.
            "mascc_without_anchor": measure(bare, "circular", self._view(0)),
            "massc": measure(self.model, "open", self._view(max_shift)),
        }

    def circumstances(self) -> dict[str, Any]:
        examples, tile = len(self.eval_source.records), list(self.preprocessing.tile)
        return {"examples": examples, **super().circumstances(), "tile": tile}

    def _open_splits(self, splits: Sequence[str]) -> list[datasets.Source]:
        data, classes = self.config.data, self.config.model.get("num_classes")
        labelling = Labelling(data.class_names, classes, data.ignore_label, data.colours)
        return datasets.open_sources(data.name, splits, data.data_dir, labelling)

    def _stand_ins(self, splits: Sequence[str]) -> list[datasets.Source]:
        if (crop := self.config.augment.crop_size) is None:  # it then follows from the images
            return self._open_splits(splits)
        unread: Any = None
        records = [datasets.Record(as_pair("crop_size", crop), unread, unread)] * STAND_IN_EXAMPLES
        names = numbered_classes(self.config.model.num_classes)
        return [datasets.Source(split, records, names, channels=3) for split in splits]

    def _own_indices(self, source: datasets.Source) -> range:
        return range(self.host.index, len(source.records), self.host.count)

    def _images(self, source: datasets.Source) -> Iterator[np.ndarray]:
        records = (source.records[index] for index in self._own_indices(source))
        return (self.preprocessing(record.read_image()) for record in records)

    def _view(self, margin: int) -> Pair:
        return mask_metrics.view_size(self.preprocessing.tile, self.model.stride, margin)

    @property
    def _is_cropping(self) -> bool:
        options = self.pretrained.description.options if self.pretrained else self.config.model
        return bool(options.get("frame") == "crop")

    def _seen(self, size: Pair) -> Pair:
        """The size that the network sees of an input."""
        return crops.crop_size(size, None) if self._is_cropping else size

    def _check_margins(self) -> None:
        """Raises now, and not after training, if the crop frame cannot take one of its inputs."""
        least = max(crops.SMALLEST_SIDE + 3, math.ceil(8 * self.model.stride / 7))
        inputs = {
            "augment.crop_size": self.crop_size,
            "evaluation.tile": self._view(self.config.evaluation.max_shift),
        }
        for key, size in inputs.items():
            if min(size) < least:
                raise UsageError(
                    f"The crop frame needs views of {least} pixels a side, and gets {size}. "
                    f"Raise {key}."
                )

    def _crop_and_tile(self, scaling: DensePreprocessing) -> tuple[Pair, Pair]:
        """Fills in the sizes that the config leaves open, from those of the training images."""
        sizes = [scaling.scaled_size(record.size) for record in self.train_source.records]
        typical = np.minimum(np.median(sizes, axis=0), _LARGEST_USUAL_CROP).astype(int).tolist()
        crop = as_pair("crop_size", self.config.augment.crop_size or tuple(typical))
        fits_whole = len(set(sizes)) == 1 and math.prod(sizes[0]) <= tiling.PIXELS_PER_DEVICE
        # Tiles can follow the content only in an image that is larger than they are.
        usual = sizes[0] if fits_whole and not self._is_cropping else self._seen(crop)
        return crop, as_pair("tile", self.config.evaluation.tile or usual)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean over the batch's labelled pixels, or zero if it has none."""
    targets = jax.nn.one_hot(labels, logits.shape[-1])  # all zero for an ignored pixel
    return _mean_over_labelled(optax.softmax_cross_entropy(logits.astype(float), targets), labels)


def _mean_over_labelled(values: jax.Array, labels: jax.Array) -> jax.Array:
    labelled = labels != IGNORED
    return jnp.sum(values, where=labelled) / jnp.maximum(jnp.sum(labelled), 1)
