"""One split of a classification set, and its examples with a loader and without."""

import io

import jax
import numpy as np
import tifffile
from PIL import Image

from shiftjax.data.source import Source
from shiftjax.images import read_image
from shiftjax.tasks.classification.data.batches import EvaluationImages, TrainingImages
from shiftjax.tasks.classification.data.datasets import open_sources


def open_source(name, split, data_dir=None):
    return open_sources(name, [split], data_dir)[0]


def decode(record, preprocessing):
    image = read_image(record["image"], at_least=preprocessing.decode_side)
    return {"image": preprocessing(image), "label": np.int32(record["label"])}


def source_of(*images, kind="PNG"):
    """Arrays as the files of a source, each with its index as its label."""
    records = []
    for label, pixels in enumerate(images):
        file = io.BytesIO()
        if kind == "TIFF":
            tifffile.imwrite(file, pixels, photometric="minisblack", planarconfig="contig")
        else:
            Image.fromarray(pixels).save(file, kind)
        records.append({"image": file.getvalue(), "label": label})
    return Source(records, tuple(map(str, range(len(records)))), 3)


def evaluation_batches(source, preprocessing, margin=0, skip_unreadable=False, **options):
    """The batches as the model gets them."""
    images = EvaluationImages(source, preprocessing, margin=margin, skip_unreadable=skip_unreadable)
    return (jax.device_get(images.finished(batch)) for batch in images.batches(**options))


def trained_on(source, preprocessing, augmentation, **options):
    """The images of all the steps as the devices finish them, and their labels."""
    images = TrainingImages(source, preprocessing, augmentation)
    batches, finish = list(images.batches(**options)), jax.jit(images.finish)
    return np.stack([finish(x) for x in batches]), np.stack([x["label"] for x in batches])
