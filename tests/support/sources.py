"""One split of a classification set, and its examples without a loader."""

import numpy as np

from shiftjax.data.classification.datasets import open_sources
from shiftjax.images import read_image


def open_source(name, split, data_dir=None):
    return open_sources(name, [split], data_dir)[0]


def decode(record, preprocessing):
    image = read_image(record["image"], at_least=preprocessing.decode_side)
    return {"image": preprocessing(image), "label": np.int32(record["label"])}
