"""A whole task in one file: how bright is an image? The file is also its config."""

import zlib

import jax.numpy as jnp
import numpy as np

from shiftjax.data.source import Source
from shiftjax.evaluation.audit.result import Audit
from shiftjax.evaluation.metrics import Metric, percentage
from shiftjax.evaluation.sides import with_weights
from shiftjax.preprocessing import Preprocessing
from shiftjax.settings import Setting, kinds
from shiftjax.tasks.base import Task
from shiftjax.tasks.experiment import Experiment, Start, pooled
from shiftjax.weights.description import Description, Metadata

TOLERANCE = Setting("tolerance", 0.1, kinds.POSITIVE, "The error that passes.", "train evaluate")
METRICS = {"close": Metric("Close", "Images whose brightness is within the tolerance", percentage)}


def open_split(name):
    levels = np.random.default_rng(zlib.crc32(name.encode())).random(8, np.float32)
    records = [{"image": np.full((8, 8, 1), x), "level": x} for x in levels]
    return Source(records, (), 1, split=name)


def are_close(function, source, tolerance):
    images, levels = (np.stack([x[key] for x in source.records]) for key in ("image", "level"))
    return abs(np.asarray(function(images))[:, 0] - levels) < tolerance


class BrightnessExperiment(Experiment):
    @staticmethod
    def open_splits(request):
        return [open_split(name) for name in request.splits]

    @staticmethod
    def describe(request, source):
        options = {**request.config.model, "num_classes": 1}
        preprocessing = Preprocessing.for_side(8, mean=(0.0,), std=(1.0,))
        metadata = Metadata(("level",), preprocessing, "regression")
        return Start(Description.of(options.pop("name"), options, metadata, request.config.task))

    def objective(self, model, batch):
        return jnp.mean((model(batch["image"], train=True)[:, 0] - batch["level"]) ** 2), {}

    def evaluate(self, variables, source, *, shifts):
        function = self.bind(variables)(self.model, "__call__")
        outcomes = ({"close": x} for x in are_close(function, source, self.config.tolerance))
        return pooled(outcomes, {"close": ()}, METRICS)[0]


class Brightness(Task):
    """Its models have no suffix, as classifiers have none."""

    name, settings, metrics, score = "brightness", (TOLERANCE,), METRICS, "close"

    def experiment(self):
        return BrightnessExperiment

    def audit(self, subject):
        tolerance = subject.chosen("tolerance", TOLERANCE.key, TOLERANCE.default)
        function = with_weights(subject.saved)(subject.saved.description.model, "__call__")
        close = are_close(function, open_split(subject.settings["split"] or "test"), tolerance)
        return Audit({"close": close}, METRICS, {"tolerance": tolerance})

    def predict(self, saved, inputs, **settings):
        function = with_weights(saved)(saved.description.model, "__call__")
        for path in inputs:
            image = saved.description.metadata.preprocessing(path)
            yield {"image": path, "level": float(function(image[None])[0, 0])}


def get_config():
    model = {"name": "swin_micro", "width": 4, "depths": (1,), "num_heads": (1,), "window": 2}
    return {"task": "brightness", "model": model, "batch_size": 8, "data": {"workers": 0}}
