"""One label for each image."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from shiftjax.data import loader, sources, transforms
from shiftjax.evaluation import metrics
from shiftjax.preprocessing import Preprocessing
from shiftjax.training.experiment import Experiment
from shiftjax.weights.description import Metadata


class Classification(Experiment):
    task = "classification"

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        data = config.data
        self.train_source = sources.open_source(data.name, data.train_split, data.data_dir)
        self.eval_source = sources.open_source(data.name, data.eval_split, data.data_dir)
        class_names, channels = self.train_source.class_names, self.train_source.channels
        self.preprocessing: Preprocessing = self._with_settings(
            self._open_source(class_names)
            or Preprocessing(image_size=32, enlarge=False, **self._usual_colours(channels))
        )
        self._describe(Metadata(class_names, self.preprocessing), self.preprocessing.image_size)
        self._check_size("data.image_size", self.preprocessing.image_size)

    def training_batches(self, steps: range) -> Iterable[loader.Batch]:
        config, augment = self.config, self.config.augment
        return loader.training_batches(
            loader.decoded(self.train_source, self.preprocessing),
            functools.partial(transforms.augment, max_shift=augment.max_shift, flip=augment.flip),
            batch_size=config.batch_size,
            seed=config.seed,
            steps=steps,
        )

    def evaluation_batches(self) -> Iterable[loader.Batch]:
        return loader.evaluation_batches(
            self.eval_source, self.preprocessing, batch_size=self.config.batch_size
        )

    def objective(
        self, model: nn.Module, batch: Mapping[str, jax.Array]
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        logits, labels = jnp.asarray(model(batch["image"], train=True), float), batch["label"]
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return loss, {"top1": 100 * jnp.mean(jnp.argmax(logits, axis=-1) == labels)}

    def accuracy(self, variables: Any) -> dict[str, Any]:
        classify = self.forward(self.model, variables)
        return {"top1": metrics.top1(classify, self.evaluation_batches())}

    def consistency(self, variables: Any) -> dict[str, float]:
        def measure(model: nn.Module, boundary: str) -> float:
            return metrics.consistency(
                self.forward(model, variables),
                self.evaluation_batches(),
                boundary=boundary,
                max_shift=self.config.evaluation.max_shift,
                seed=self.config.seed,
            )

        c_cons = bare = measure(self.model, "circular")
        if self.model.policy.anchored:
            bare = measure(self._unanchored_model, "circular")
        s_cons = measure(self.model, "open")
        return {"c_cons": c_cons, "c_cons_without_anchor": bare, "s_cons": s_cons}

    def circumstances(self) -> dict[str, Any]:
        return {"examples": len(self.eval_source.records), **super().circumstances()}
