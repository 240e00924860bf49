"""The section `augment` of a config, as the batches of images read it."""

from ml_collections import FrozenConfigDict


def augment_section(max_shift=0, flip=False, crop_area=None, rand_augment=None):
    """It changes nothing but what is asked for."""
    keys = {"max_shift": max_shift, "flip": flip, "crop_area": crop_area}
    return FrozenConfigDict({**keys, "rand_augment": rand_augment})
