"""How much each class counts in the loss, and a loss between two real shifts of an example."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from shiftjax import ops
from shiftjax.errors import UsageError
from shiftjax.tasks.experiment import Batch, Loss


def class_weights(
    setting: str | Sequence[float] | None, names: Sequence[str], count: Callable[[], np.ndarray]
) -> np.ndarray | None:
    """Returns a weight for each class. `count` gives how often each occurs in training.

    Balanced weights average one over the examples, so the loss keeps its scale.
    """
    if setting is None:
        return None
    if isinstance(setting, str):
        counts = np.asarray(count())
        # The count may be of a sample, so a class that it missed is as rare as the rarest seen.
        counts = np.maximum(counts, min(counts[counts > 0], default=1))
        return (counts.mean() / counts).astype(np.float32)
    if len(setting) != len(names):
        raise UsageError(
            f"config.class_weights has {len(setting)} weights, but the data has {len(names)} "
            f"classes: {', '.join(names[:5])}{', …' * (len(names) > 5)}."
        )
    return np.array(setting, np.float32)


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Which views a step takes of each example.

    Attributes:
        weight: That of the loss between two views. Zero takes one view, which the host shifts.
        margin: The pixels round each example that the views move into.
        every: One example in this many goes through the model a second time.
    """

    weight: float
    margin: int
    every: int

    def cut(self, key: jax.Array, batch: Batch, maps: tuple[str, ...]) -> dict[str, jax.Array]:
        """Replaces each of `maps` by two views, `(batch, 2, ...)`, and adds their `corners`."""
        if not self.weight:
            return dict(batch)
        span = 2 * self.margin
        corners = jax.random.randint(key, (len(batch["image"]), 2, 2), 0, span + 1)
        views = {
            name: jnp.stack([_inside(batch[name], corners[:, i], span) for i in range(2)], axis=1)
            for name in maps
        }
        return {**batch, **views, "corners": corners}

    def rows(self, views: jax.Array) -> jax.Array:
        """What the model is run on: every first view, and then the second views that are taken."""
        if not self.weight:
            return views
        return jnp.concatenate([views[:, 0], views[:: self.every, 1]])

    def repeated(self, x: jax.Array) -> jax.Array:
        """Takes one value for each example to one for each of `rows`."""
        return jnp.concatenate([x, x[:: self.every]]) if self.weight else x

    def with_loss(self, loss: jax.Array, metrics: Batch, logits: jax.Array, batch: Batch) -> Loss:
        """Adds the loss between the views to a task's own, given the logits of `rows`."""
        if not self.weight:
            return loss, dict(metrics)
        unsteadiness = self._divergence(logits, batch)
        return loss + self.weight * unsteadiness, {**metrics, "unsteadiness": unsteadiness}

    def _divergence(self, logits: jax.Array, batch: Batch) -> jax.Array:
        """The mean symmetric KL divergence within the pairs. Maps are compared where both see."""
        count = len(batch["corners"])
        first, second = logits[: count : self.every], logits[count:]
        if logits.ndim == 4:
            span = 2 * self.margin
            starts = span - batch["corners"][:: self.every]
            first, second = _inside(first, starts[:, 0], span), _inside(second, starts[:, 1], span)
        p, q = (jax.nn.log_softmax(x.astype(float)) for x in (first, second))
        return jnp.mean(jnp.sum((jnp.exp(p) - jnp.exp(q)) * (p - q), axis=-1)) / 2


def _inside(x: jax.Array, corner: jax.Array, span: int) -> jax.Array:
    """The part of each map that starts at its corner, and is `span` shorter on both axes."""
    moved = ops.shift(x.reshape(*x.shape[:3], -1), corner).reshape(x.shape)
    return moved[:, : x.shape[1] - span, : x.shape[2] - span]
