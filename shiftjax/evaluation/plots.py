"""Pictures of how models respond to shifts. Each function returns a matplotlib figure.

Models come by name, to be drawn side by side. An image is as the models take it, and a shift is as
for `jnp.roll`. A `"circular"` boundary rolls the image, and at an `"open"` one zeros enter.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shiftjax.errors import UsageError, check_integer
from shiftjax.evaluation import probes
from shiftjax.evaluation.measures import Function
from shiftjax.inference import pictures
from shiftjax.models.registry import Model
from shiftjax.ops.arrays import Pair
from shiftjax.ops.boundaries import Boundary, circular_axes

__all__ = ["plot_grids", "plot_masks", "plot_probabilities", "plot_token_errors"]

_KINDS = {"circular": "circular shift", "open": "real shift"}
_ROUNDING = 1e-6
_PATCHES, _WINDOWS = "#00e5ff", "#ffd400"


def plot_probabilities(
    classifiers: Mapping[str, Function],
    image: Any,
    label: int,
    *,
    max_shift: int = 4,
    boundary: Boundary = "open",
) -> Figure:
    """Draws the probability of the true class over a grid of shifts, on one colour scale.

    Args:
        classifiers: By name, functions from a batch of images to logits `(batch, classes)`.
        image: One image, `(height, width, channels)`.
        label: Its class.
        max_shift: Every shift within this range is drawn.
        boundary: `"open"` for real shifts, or `"circular"`.

    Returns:
        A figure with the image, and a panel for each classifier.

    Example:
        >>> figure = plot_probabilities({"Corner": lambda x: x[:, 0, 0]}, np.ones((8, 8, 3)), 0)
        >>> figure.savefig("shifts.png")  # doctest: +SKIP
    """
    check_integer("max_shift", max_shift)
    check_integer("label", label := np.asarray(label).tolist(), minimum=0)
    grids = {
        name: probes.class_probabilities(classify, image, label, max_shift, boundary)
        for name, classify in _functions(classifiers).items()
    }
    figure, (axes,) = _panels(1, 1 + len(grids), 2.9, 2.9)
    _show(axes[0], pictures.as_pixels(image))
    low, high, edge = np.min([*grids.values()]), np.max([*grids.values()]), max_shift + 0.5
    slack = max(0.01 - (high - low), 0)  # or rounding would be drawn as a pattern
    for axis, (name, grid) in zip(axes[1:], grids.items(), strict=True):
        limits = {"vmin": max(low - slack, 0), "vmax": min(high + slack, 1)}
        drawn = axis.imshow(grid, extent=(-edge, edge, edge, -edge), **limits)
        axis.set_title(f"{name}\n{grid.min():.3f} to {grid.max():.3f}", parse_math=False)
        axis.set(xlabel=f"{_kind(boundary)} to the right", ylabel="down")
        for side in (axis.xaxis, axis.yaxis):
            side.set_major_locator(MaxNLocator(5, integer=True))
    figure.colorbar(drawn, ax=axes[1:], label="P(true class)", shrink=0.8)
    return figure


def plot_token_errors(
    models: Mapping[str, tuple[Model, Any]],
    image: Any,
    *,
    shift: Pair = (1, 1),
    boundary: Boundary = "circular",
) -> Figure:
    """Draws how each block's tokens differ between an image and its shifted copy.

    The anchor is turned off, so an error of zero, up to rounding, is the layers' own doing, unless
    the model has a landmark.

    Args:
        models: By name, a shiftjax model with its variables, as from `shiftjax.load`.
        image: One image, `(height, width, channels)`.
        shift: Down and to the right, in pixels.
        boundary: `"circular"`, or `"open"` for a real shift.

    Returns:
        A figure with a row for each model and a map for each block. Under each map is its mean.

    Example:
        >>> models = {"Mine": shiftjax.load("runs/fashion")}  # doctest: +SKIP
        >>> plot_token_errors(models, image).savefig("tokens.png")  # doctest: +SKIP
    """
    errors = {
        name: probes.token_errors(model, variables, image, shift, boundary)
        for name, (model, variables) in _with_variables(models).items()
    }
    # Only a circular shift leaves errors as small as rounding, which need a logarithmic scale.
    scale = LogNorm(_ROUNDING, 1) if all(circular_axes(boundary)) else Normalize(0, 1)
    figure, axes = _panels(len(errors), max(map(len, errors.values())), 1.15, 1.3, spare=(1.3, 0.7))
    for row, (name, blocks) in zip(axes, errors.items(), strict=True):
        for number, (axis, error) in enumerate(zip(row, blocks, strict=False), 1):
            drawn = _show(axis, np.maximum(error, _ROUNDING), norm=scale, cmap="magma")
            axis.set_xlabel(f"{np.nanmean(error):.2g}")
            axis.set_title(f"block {number}" if name == next(iter(errors)) else "", size="medium")
        for axis in row[len(blocks) :]:
            axis.set_axis_off()
        row[0].set_ylabel(name + "\n(landmark)" * models[name][0].policy.landmark, parse_math=False)
    figure.colorbar(drawn, ax=axes, label="relative error", aspect=15, pad=0.02)
    figure.suptitle(f"Token error under a {_kind(boundary)} of {tuple(shift)}, anchor off")
    return figure


def plot_grids(
    models: Mapping[str, tuple[Model, Any]],
    image: Any,
    *,
    shifts: Sequence[Pair] = ((0, 0), (1, 2), (3, 5), (6, 7)),
    boundary: Boundary = "circular",
) -> Figure:
    """Draws each model's chosen patches, and its first stage's windows, over an image that moves.

    Args:
        models: By name, a shiftjax model with its variables, as from `shiftjax.load`.
        image: One image, `(height, width, channels)`.
        shifts: Each is down and to the right, in pixels.
        boundary: `"circular"`, or `"open"` for real shifts.

    Returns:
        A figure with a row for each model and a column for each shift.

    Example:
        >>> models = {"Mine": shiftjax.load("runs/fashion")}  # doctest: +SKIP
        >>> plot_grids(models, image).savefig("grids.png")  # doctest: +SKIP
    """
    views = probes.moved(image, shifts, boundary)
    figure, axes = _panels(len(_with_variables(models)), len(views), 2.7, 2.7, spare=(0.3, 0.7))
    for row, (name, (model, variables)) in zip(axes, models.items(), strict=True):
        patches, windows = probes.grids(model, variables, views)
        wraps = circular_axes(model.policy.boundary)
        for i, (axis, view) in enumerate(zip(row, views, strict=True)):
            _show(axis, pictures.as_pixels(view, scale=image))
            _rule(axis, patches, i, view.shape, wraps, color=_PATCHES, lw=0.6, label="patches")
            if windows is not None:
                _rule(axis, windows, i, view.shape, wraps, color=_WINDOWS, lw=2, label="windows")
            start = tuple((patches.starts[i] % patches.spacing).tolist())
            axis.set_xlabel(f"patches start at {start}")
        row[0].set_ylabel(name, parse_math=False)
    for axis, shift in zip(axes[0], shifts, strict=True):
        axis.set_title(f"{_kind(boundary)} {tuple(shift)}", size="medium")
    lines = {line.get_label(): line for axis in axes[:, 0] for line in axis.collections}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_masks(
    segmenters: Mapping[str, Function],
    image: Any,
    *,
    shift: Pair = (1, 1),
    boundary: Boundary = "circular",
) -> Figure:
    """Draws each segmenter's masks of an image before and after a shift, and what changes.

    Args:
        segmenters: By name, functions from images to logits `(batch, height, width, classes)`.
        image: One image, `(height, width, channels)`.
        shift: Down and to the right, in pixels.
        boundary: `"circular"`, or `"open"` for a real shift.

    Returns:
        A figure with a row for each segmenter, of its two masks and the pixels that change.

    Example:
        >>> figure = plot_masks({"Brightest": lambda x: x}, np.ones((8, 8, 3)))
        >>> figure.savefig("masks.png")  # doctest: +SKIP
    """
    masks = {
        name: probes.masks(f, image, shift, boundary) for name, f in _functions(segmenters).items()
    }
    pixels = pictures.as_pixels(image)
    figure, axes = _panels(len(masks), 3, 3, 3 * pixels.shape[0] / pixels.shape[1] + 0.2)
    for row, (name, (first, second)) in zip(axes, masks.items(), strict=True):
        changed = (first != second) & (second >= 0)
        _show(row[0], pictures.painted(pixels, first))
        _show(row[1], pictures.painted(pixels, second))
        _show(row[2], pictures.marked(pixels, changed))
        row[0].set_ylabel(name, parse_math=False)
        row[2].set_xlabel(f"{changed[second >= 0].mean():.2%} of the pixels")
    titles = "mask", f"{_kind(boundary)} {tuple(shift)}, moved back", "changed"
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title, size="medium")
    return figure


def _functions(models: Mapping[str, Function]) -> Mapping[str, Function]:
    if not (isinstance(models, Mapping) and models and all(map(callable, models.values()))):
        raise UsageError("Expected functions by name, as {'Swin': lambda x: model.apply(v, x)}.")
    return models


def _with_variables(models: Mapping[str, Any]) -> Mapping[str, Any]:
    pairs = list(models.values()) if isinstance(models, Mapping) else []
    if not (pairs and all(isinstance(x, tuple | list) and len(x) == 2 for x in pairs)):
        raise UsageError("Expected models with their variables by name, as {'Swin': (model, v)}.")
    return models


def _kind(boundary: Boundary) -> str:
    return _KINDS["circular" if all(circular_axes(boundary)) else "open"]


def _panels(
    rows: int, columns: int, width: float, height: float, spare: tuple[float, float] = (0.4, 0.3)
) -> tuple[Figure, np.ndarray]:
    size = columns * width + spare[0], rows * height + spare[1]
    figure = Figure(figsize=size, dpi=120, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _show(axis: Axes, values: np.ndarray, **style: Any) -> Any:
    axis.set(xticks=[], yticks=[])
    return axis.imshow(values, interpolation="nearest", **style)


def _rule(
    axis: Axes, grid: probes.Grid, view: int, shape: Any, wraps: Sequence[bool], **style: Any
) -> None:
    """Draws a grid's lines between the pixels."""
    for side in (0, 1):
        spacing = np.broadcast_to(grid.spacing, 2)[side]
        lines = grid.starts[view, side] + np.arange(0, shape[side], spacing)
        lines = lines % shape[side] if wraps[side] else np.append(lines, lines[-1] + spacing)
        inside = lines[(lines >= 0) & (lines <= shape[side])]
        draw: Any = axis.vlines if side else axis.hlines
        draw(inside - 0.5, -0.5, shape[1 - side] - 0.5, **style)
