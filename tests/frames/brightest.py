"""A toy placement, written as a new one would be."""

import jax.numpy as jnp

from shiftjax.frames.placement import Placement


class Brightest(Placement):
    """Rolls the brightest pixel to the corner. Of several that tie, it takes the first."""

    def choose(self, images):
        index = images.max(axis=-1).reshape(len(images), -1).argmax(axis=1)
        return jnp.stack(jnp.divmod(index, images.shape[2]), axis=1)
