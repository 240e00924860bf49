"""Pictures of how classifiers respond to shifts."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

_KINDS = {"circular": "circular shift", "open": "real shift"}


def plot_shift_responses(
    images: np.ndarray,
    titles: Sequence[str],
    shifts: np.ndarray,
    probabilities: Mapping[str, Mapping[str, np.ndarray]],
    *,
    trained_shift: int,
) -> Figure:
    """Draws images, and under each its true class's probability against the shift.

    Args:
        images: `(count, height, width, channels)`, on any scale.
        titles: The true class of each image.
        shifts: The shifts in pixels, `(steps,)`.
        probabilities: By boundary and then by model, arrays `(count, steps)`.
        trained_shift: The largest shift seen in training. That range is shaded.
    """
    rows = 1 + len(probabilities)
    figure = Figure(figsize=(2.6 * len(images), 1.9 * rows), dpi=120, layout="constrained")
    axes = figure.subplots(rows, len(images), squeeze=False, height_ratios=[2] + [3] * (rows - 1))
    for axis, image, title in zip(axes[0], images, titles, strict=True):
        axis.imshow(np.squeeze(image - image.min()) / (np.ptp(image) or 1), cmap="gray")
        axis.set_title(title)
        axis.set_axis_off()
    for row, (boundary, models) in zip(axes[1:], probabilities.items(), strict=True):
        for index, axis in enumerate(row):
            for name, curves in models.items():
                axis.plot(shifts, curves[index], marker=".", label=name)
            axis.axvspan(
                -trained_shift, trained_shift, color="0.93", label="shifts seen in training"
            )
            axis.set(ylim=(-0.03, 1.03), xlabel=f"{_KINDS[boundary]} (pixels)")
            axis.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("P(true class)")
    legend = axes[1, 0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(legend[1]), frameon=False)
    return figure
