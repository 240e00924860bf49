"""One label for each image."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

from shiftjax.data.augment import on_device, on_host
from shiftjax.data.classification import datasets
from shiftjax.data.pipeline import loader
from shiftjax.evaluation import shifts
from shiftjax.preprocessing import Preprocessing
from shiftjax.training.distributed import hosts
from shiftjax.training.experiment import STAND_IN_EXAMPLES, Experiment
from shiftjax.weights.description import Metadata, numbered_classes


class Classification(Experiment):
    task = "classification"
    score = "top1"

    def __init__(
        self, config: ConfigDict, devices: Sequence[Any] | None = None, without_data: bool = False
    ) -> None:
        super().__init__(config, devices)
        self._take_splits(self._stand_ins if without_data else self._open_splits)
        class_names, channels = self.train_source.class_names, self.train_source.channels
        preprocessing = self._with_settings(
            self._open_source(class_names)
            or Preprocessing(image_size=32, enlarge=False, **self._usual_colours(channels))
        )
        self._describe(Metadata(class_names, preprocessing), preprocessing.image_size)
        # The description has added the margin of a crop frame.
        self.preprocessing = cast(Preprocessing, self.description.metadata.preprocessing)
        self._check_size("data.image_size", self.preprocessing.image_size)

    def training_batches(self, steps: range) -> loader.Batches:
        config, augment = self.config, self.config.augment
        return loader.augmented_batches(
            self.train_source,
            self.preprocessing,
            on_host.Augmentation(
                augment.max_shift, augment.flip, augment.crop_area, augment.rand_augment
            ),
            batch_size=config.batch_size,
            seed=config.seed,
            steps=steps,
            **self._reading,
        )

    def evaluation_batches(self, source: Any = None, margin: int = 0) -> loader.Batches:
        return loader.evaluation_batches(
            source or self.eval_source,
            self.preprocessing,
            batch_size=self.config.batch_size // self.config.microbatches,
            margin=margin,
            **self._reading,
        )

    def batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        size, dtype = (
            self.config.batch_size,
            "uint8" if self.config.augment.crop_area else "float32",
        )
        return {
            "image": jax.ShapeDtypeStruct((size, *self.preprocessing.shape), dtype),
            "label": jax.ShapeDtypeStruct((size,), np.int32),
        }

    def augment(self, key: jax.Array, batch: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """Also gives each example a `target`: its smoothed and mixed probabilities."""
        augment, (erase_key, mix_key) = self.config.augment, jax.random.split(key)
        images = on_device.normalise(batch["image"], self.preprocessing)
        images = on_device.erase(erase_key, images, augment.erase)
        targets = jax.nn.one_hot(batch["label"], len(self.train_source.class_names))
        targets = optax.smooth_labels(targets, self.config.label_smoothing)
        images, targets = on_device.mix(
            mix_key, images, targets, mixup=augment.mixup, cutmix=augment.cutmix
        )
        return {"image": images, "label": jnp.argmax(targets, axis=-1), "target": targets}

    def objective(
        self, model: nn.Module, batch: Mapping[str, jax.Array]
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        logits, labels = jnp.asarray(model(batch["image"], train=True), float), batch["label"]
        targets = batch["target"] if "target" in batch else jax.nn.one_hot(labels, logits.shape[1])
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        return loss, {"top1": 100 * jnp.mean(jnp.argmax(logits, axis=-1) == labels)}

    def accuracy(self, variables: Any, source: Any = None) -> dict[str, Any]:
        counts = []  # fewer than the split has, if unreadable images are skipped

        def counted() -> Iterator[loader.Batch]:
            for batch in self.evaluation_batches(source):
                counts.append(batch["counts"].sum())
                yield batch

        top1 = shifts.top1(self.forward(self.model, variables), counted(), pool=hosts.total)
        return {"top1": top1, "examples": int(hosts.total(sum(counts)))}

    def consistency(self, variables: Any) -> dict[str, float]:
        max_shift = self.config.evaluation.max_shift

        def measure(model: nn.Module, boundary: str, margin: int = 0) -> float:
            return shifts.consistency(
                self.forward(model, variables),
                self.evaluation_batches(margin=margin),
                boundary=boundary,
                max_shift=max_shift,
                seed=self.config.seed,
                margin=margin,
                pool=hosts.total,
            )

        c_cons = bare = measure(self.model, "circular")
        if self.description.anchored:
            bare = measure(self.description.unanchored_model, "circular")
        # Where the preprocessing crops, a real shift brings in more of the photo.
        s_cons = measure(self.model, "open", max_shift * (self.preprocessing.crop_fraction < 1))
        return {"c_cons": c_cons, "c_cons_without_anchor": bare, "s_cons": s_cons}

    @property
    def _reading(self) -> dict[str, Any]:
        data = self.config.data
        return {"host": self.host, "workers": data.workers, "skip_unreadable": data.skip_unreadable}

    def _open_splits(self, splits: Sequence[str]) -> list[datasets.Source]:
        data = self.config.data
        opened = datasets.open_sources(data.name, splits, data.data_dir)
        for source in () if data.skip_unreadable else opened:
            datasets.check_images(source)
        return opened

    def _stand_ins(self, splits: Sequence[str]) -> list[datasets.Source]:
        records: Any = range(STAND_IN_EXAMPLES)
        names = numbered_classes(self.config.model.num_classes)
        return [datasets.Source(records, names, channels=3, split=split) for split in splits]
