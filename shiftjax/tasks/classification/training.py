"""One label for each image."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils

from shiftjax.data.augment import geometry, mixing
from shiftjax.data.pipeline import loader
from shiftjax.data.pipeline.loader import prefetched
from shiftjax.data.pixels import check_images
from shiftjax.data.source import FileRecords, Source, Subset, spaced
from shiftjax.distributed import hosts
from shiftjax.errors import UsageError
from shiftjax.evaluation.confusion import Confusion
from shiftjax.evaluation.measures import Example
from shiftjax.evaluation.metrics import Outcomes
from shiftjax.evaluation.sides import Side
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.classification.data import datasets
from shiftjax.tasks.classification.data.batches import EvaluationImages, TrainingImages
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from shiftjax.tasks.classification.measure import ClassifierMeasure
from shiftjax.tasks.classification.probe import fit_probe
from shiftjax.tasks.experiment import Batch, Loss, Request, Start, by_class, pooled
from shiftjax.tasks.images import training as shared
from shiftjax.weights.description import Metadata, Variables, numbered_classes
from shiftjax.weights.loading import open_saved

# Records that hold their images are slow to read, so only this many are counted.
_COUNTED = 50_000
# A head is fitted to this many, which is several for each of its inputs.
_FITTED = 10_000


class ClassifierExperiment(shared.ImageExperiment):
    @staticmethod
    def open_splits(request: Request) -> list[Source]:
        config, splits = request.config, request.splits
        if request.without_data:
            names = numbered_classes(config.model.num_classes)
            return [
                Source([{"label": 0}] * shared.STAND_IN_EXAMPLES, names, 3, split)
                for split in splits
            ]
        data = config.data
        options = LabelOptions(*(data[key] for key in LabelOptions._fields))
        sources = datasets.open_sources(data.name, splits, data.data_dir, options)
        for source in () if data.skip_unreadable else sources:
            check_images(source)
        return sources

    @staticmethod
    def describe(request: Request, source: Source) -> Start:
        config = request.config
        new = functools.partial(Preprocessing, image_size=32, enlarge=False)
        pretrained, preprocessing, settled = shared.starting_point(request, source, new)
        metadata, side = Metadata(source.class_names, preprocessing), preprocessing.image_size
        description = shared.described(config, pretrained, metadata, side)
        shared.check_size(config, description.model.stride, "data.image_size", side)
        shared.check_shifts(config, size := preprocessing.trained_size)
        if 2 * (shift := config.evaluation.max_shift) >= min(size):
            raise UsageError(
                f"Shifts of ±{shift} pixels leave two views of {size[0]}×{size[1]} nothing in "
                "common. Lower evaluation.max_shift."
            )
        return Start(description, pretrained, settled)

    @functools.cached_property
    def examples(self) -> TrainingImages:
        augment, skips = self.config.augment, self.config.data.skip_unreadable
        margin = self.pairs.margin
        return TrainingImages(self.train_source, self.preprocessing, augment, skips, margin)

    def evaluation_batches(self, source: Source | None = None, margin: int = 0) -> loader.Batches:
        """Returns this process's rows of a split's batches, with the images on its devices."""
        config, source = self.config, source or self.eval_source
        if source is self.validation_source and config.eval_every and not margin:
            images = self._validation_images
        else:
            images = self._evaluation_images(source, margin=margin)
        size, workers = config.batch_size // config.microbatches, config.data.workers
        batches = images.batches(batch_size=size, host=self.host, workers=workers)
        sharding = self.layout.local.batch
        return prefetched(batches, functools.partial(images.finished, sharding=sharding))

    @functools.cached_property
    def _validation_images(self) -> EvaluationImages:
        return self._evaluation_images(self.validation_source, is_repeated=True)

    def _evaluation_images(self, source: Source, **options: Any) -> EvaluationImages:
        skips = self.config.data.skip_unreadable
        return EvaluationImages(source, self.preprocessing, skip_unreadable=skips, **options)

    def augment(self, key: jax.Array, batch: Batch) -> Batch:
        """Also gives each example a `target`: its smoothed and mixed probabilities."""
        augment, (erase_key, mix_key) = self.config.augment, jax.random.split(key)
        images = self.examples.finish(batch)
        if augment.circular:
            images = geometry.roll(jax.random.fold_in(key, 1), images)
        images = mixing.erase(erase_key, images, augment.erase)
        targets = jax.nn.one_hot(batch["label"], len(self.train_source.class_names))
        targets = optax.smooth_labels(targets, self.config.label_smoothing)
        images, targets = mixing.mix(
            mix_key, images, targets, mixup=augment.mixup, cutmix=augment.cutmix
        )
        mixed = {"image": images, "label": jnp.argmax(targets, axis=-1), "target": targets}
        return self.pairs.cut(jax.random.fold_in(key, 2), mixed, ("image",))

    def objective(self, model: nn.Module, batch: Batch) -> Loss:
        pairs = self.pairs
        logits = jnp.asarray(model(pairs.rows(batch["image"]), train=True), float)
        labels, targets = pairs.repeated(batch["label"]), pairs.repeated(batch["target"])
        if self.weights is not None:
            # An example has its label's weight. Smoothing's share of a rare class must get no more.
            smoothing = self.config.label_smoothing
            labelled = (targets - smoothing / targets.shape[1]) / (1 - smoothing)
            targets *= jnp.sum(labelled * self.weights[None], axis=1, keepdims=True)
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        metrics = {"top1": 100 * jnp.mean(jnp.argmax(logits, axis=-1) == labels)}
        return pairs.with_loss(loss, metrics, logits, batch)

    def evaluate(self, variables: Any, source: Source, *, shifts: bool) -> dict[str, Any]:
        rows = self.config.batch_size // (self.config.microbatches * self.host.count)
        measure = ClassifierMeasure.of(
            Side(self.description), self.bind(variables), self.settings(rows)
        )
        measure = dataclasses.replace(measure, crop=None)  # only an audit certifies

        def outcomes(batch: Mapping[str, Any]) -> Iterator[Outcomes]:
            images, labels = batch["image"], zip(batch["index"], batch["label"], strict=True)
            examples = [Example(i, f"image {i}", None, label) for i, label in labels]
            found = measure.accuracies(images, examples)
            if shifts:
                found = (finding.outcomes for finding in measure.of_batch(images, examples))
            return itertools.compress(found, batch["counts"])

        keys = ["top1", *["c_cons", "c_cons_without_anchor", "s_cons"] * shifts]
        confusion = Confusion(source.class_names)
        margin = measure.margin if shifts else 0
        with contextlib.closing(self.evaluation_batches(source, margin)) as batches:
            found = confusion.counting(itertools.chain.from_iterable(map(outcomes, batches)))
            metrics, sums = pooled(found, dict.fromkeys(keys, ()), measure.metrics)
        metrics["examples"] = sums["top1"][1]  # skipped images do not count
        return metrics | by_class(confusion, source.class_names)

    def class_counts(self) -> np.ndarray:
        return np.bincount(self._counted[1], minlength=len(self.train_source.class_names))

    @functools.cached_property
    def _counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices and the labels of the training examples that are counted."""
        records = self.train_source.records
        indices = spaced(len(records), None if isinstance(records, FileRecords) else _COUNTED)
        return np.array(indices), np.array([records[i]["label"] for i in indices])

    def prepare(self, variables: Variables) -> Variables:
        """Fits the head to the frozen features, unless the source's own is for these classes.

        A head that knows nothing sends large, random gradients through a good backbone.
        """
        if not self.config.fit_head:
            return variables
        source = open_saved(self.config.model.name).description
        names = self.train_source.class_names
        if (source.task, source.metadata.class_names) == (self.config.task, names):
            return variables
        features, labels = self.features(variables, self._sample())
        if not np.isfinite(features).all():
            raise UsageError(
                f"{self.config.model.name} gives features that are not finite for these images. "
                "Check data.mean, data.std and model.dtype."
            )
        masses = self.class_counts() * (1.0 if self.weights is None else self.weights)
        kernel, bias = fit_probe(features, labels, masses, self.config.label_smoothing)
        # Hosts may round differently, and their copies of a parameter must be equal.
        head = multihost_utils.broadcast_one_to_all({"kernel": kernel, "bias": bias})
        return {**variables, "params": {**variables["params"], "head": head}}

    def features(self, variables: Variables, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Returns what the head reads of each image, and its label. All processes must call it."""
        local, parts = jax.device_put(variables, self.layout.local.replicated), []
        with contextlib.closing(self.evaluation_batches(source)) as batches:
            for batch in batches:
                features = _before_head(self.model, local, batch["image"])
                parts.append((np.asarray(features), batch["label"], batch["counts"]))
        # Batch by batch and host by host, which is the order of the examples.
        features, labels, counts = (
            einops.rearrange(hosts.gather(np.stack(x)), "host b row ... -> (b host row) ...")
            for x in zip(*parts, strict=True)
        )
        return features[counts], labels[counts]

    def _sample(self) -> Source:
        """Takes an example of each class in turn, so that the rare ones are there in full."""
        indices, labels = self._counted
        order = np.random.default_rng(self.config.seed).permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        turns = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        count = max(_FITTED, len(self.train_source.class_names))
        chosen = np.sort(indices[order[np.argsort(turns, kind="stable")[:count]]])
        records = Subset(self.train_source.records, chosen.tolist())
        return dataclasses.replace(self.train_source, records=records)


@functools.partial(jax.jit, static_argnames="model")
def _before_head(model: nn.Module, variables: Variables, images: jax.Array) -> jax.Array:
    """Skips the head. That is linear, so a frame's views may as well be averaged before it."""

    def skip(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        return args[0] if context.module.path == ("head",) else method(*args, **kwargs)

    with nn.intercept_methods(skip):
        return jnp.asarray(model.apply(variables, images), jnp.float32)
