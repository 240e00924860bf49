"""RandAugment (Cubuk et al., 2020) with the settings of timm's `rand-mM-mstd0.5-inc1`.

The host draws two operations for each photo, and the devices apply them to the batch. Every photo
takes the same path, so the operations are sorted into three kinds that each cost one pass: a table
of levels, a blend with a plain version of the photo, and an affine map.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shiftjax.data.augment import colours, geometry
from shiftjax.data.augment.colours import LEVELS

_LAYERS, _PROBABILITY, _DEVIATION, _MAX_MAGNITUDE = 2, 0.5, 0.5, 10
NOTHING = -1


def _rotate(level: jax.Array, height: jax.Array, width: jax.Array) -> tuple[Any, ...]:
    cos, sin, x, y = jnp.cos(np.pi / 6 * level), jnp.sin(np.pi / 6 * level), width / 2, height / 2
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y


# From the histograms and a strength of 0 to 1.
_TABLES: dict[str, Callable[[jax.Array, jax.Array], Any]] = {
    "auto_contrast": lambda counts, _: colours.auto_contrast(counts),
    "equalize": lambda counts, _: colours.equalize(counts),
    "invert": lambda *_: 255 - LEVELS,
    "posterize": lambda _, s: LEVELS - LEVELS % (16 << (4 * s).astype(int)),
    "solarize": lambda _, s: jnp.where(256 - (256 * s).astype(int) > LEVELS, LEVELS, 255 - LEVELS),
    "solarize_add": lambda _, s: jnp.where(LEVELS < 128, LEVELS + (110 * s).astype(int), LEVELS),
}
_BLENDS: dict[str, colours.Plain] = {
    "color": colours.grey,
    "contrast": colours.mean_grey,
    "brightness": colours.black,
    "sharpness": colours.smoothed,
}
# From a level of -1 to 1, a height and a width. Translations are by whole pixels.
_MAPS: dict[str, Callable[[jax.Array, jax.Array, jax.Array], tuple[Any, ...]]] = {
    "rotate": _rotate,
    "shear_x": lambda level, *_: (1, 0.3 * level, 0, 0, 1, 0),
    "shear_y": lambda level, *_: (1, 0, 0, 0.3 * level, 1, 0),
    "translate_x": lambda level, _, width: (1, 0, jnp.round(0.45 * level * width), 0, 1, 0),
    "translate_y": lambda level, height, _: (1, 0, 0, 0, 1, jnp.round(0.45 * level * height)),
}
OPERATIONS = (*_TABLES, *_BLENDS, *_MAPS)


def draw(rng: np.random.Generator, magnitude: float) -> dict[str, np.ndarray]:
    """Draws two of `OPERATIONS`, each `NOTHING` half of the time, and their levels from -1 to 1."""
    operations, levels = np.full(_LAYERS, NOTHING, np.int8), np.zeros(_LAYERS, np.float32)
    for layer in range(_LAYERS):
        if rng.random() < _PROBABILITY:
            operations[layer] = rng.integers(len(OPERATIONS))
            strength = min(max(rng.normal(magnitude, _DEVIATION) / _MAX_MAGNITUDE, 0), 1)
            levels[layer] = -strength if rng.random() < 0.5 else strength
    return {"operations": operations, "levels": levels}


def apply(
    photos: jax.Array,
    draws: Mapping[str, jax.Array],
    extents: jax.Array,
    *,
    fill: tuple[int, ...],
    interpolation: str,
) -> jax.Array:
    """Applies a batch of draws to uint8 photos. What enters from beyond an edge has `fill`."""
    first, second = zip(draws["operations"].T, draws["levels"].T, strict=True)
    # Whatever a photo drew, its maps come after a first change of colour and before a second.
    photos = _recoloured(photos, *first, extents)
    maps = jnp.stack([_map(*layer, extents) for layer in (first, second)])
    interpolation = interpolation if interpolation in geometry.TAPS else "bicubic"
    return _recoloured(geometry.warp(photos, maps, extents, fill, interpolation), *second, extents)


def _recoloured(
    photos: jax.Array, operations: jax.Array, levels: jax.Array, extents: jax.Array
) -> jax.Array:
    counts, strengths = colours.histograms(photos, extents), jnp.abs(levels)[:, None, None]
    tables = _chosen(operations, {k: f(counts, strengths) for k, f in _TABLES.items()}, LEVELS)
    tables = jnp.broadcast_to(jnp.clip(tables, 0, 255).astype(jnp.uint8), counts.shape)
    plain = _chosen(operations, {k: f(photos, extents) for k, f in _BLENDS.items()}, photos)
    factors = _chosen(operations, dict.fromkeys(_BLENDS, jnp.maximum(1 + 0.9 * levels, 0.1)), 1.0)
    blended = colours.enhance(photos, plain, factors)
    return jax.lax.optimization_barrier(colours.look_up(blended, tables))


def _map(operations: jax.Array, levels: jax.Array, extents: jax.Array) -> jax.Array:
    def matrices(entries: tuple[Any, ...]) -> jax.Array:
        return jnp.stack([x * jnp.ones_like(levels) for x in entries], axis=1).reshape(-1, 2, 3)

    maps = {name: matrices(f(levels, *extents.T)) for name, f in _MAPS.items()}
    return _chosen(operations, maps, matrices((1, 0, 0, 0, 1, 0)))


def _chosen(operations: jax.Array, results: Mapping[str, Any], otherwise: Any) -> jax.Array:
    """Gives each photo the result of the operation that it drew."""
    for name, x in results.items():
        is_drawn = (operations == OPERATIONS.index(name)).reshape(-1, *[1] * (x.ndim - 1))
        otherwise = jnp.where(is_drawn, x, otherwise)
    return jnp.asarray(otherwise)
