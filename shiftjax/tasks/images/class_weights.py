"""How much each class counts in the loss."""

from collections.abc import Callable, Sequence

import numpy as np

from shiftjax.errors import UsageError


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
