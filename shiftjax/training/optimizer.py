"""AdamW or Muon, with warm-up and cosine or polynomial decay."""

from typing import Any

import jax
import optax
from ml_collections import FrozenConfigDict

from shiftjax.training.depths import Depths

# Updates of one size whatever a matrix's shape, so that Muon and Adam can share a learning rate.
_MUON_RMS = 0.2


def learning_rate_schedule(config: FrozenConfigDict) -> optax.Schedule:
    """Rises linearly from zero to the learning rate, then falls to the final one."""
    settings, peak = config.optimizer, config.optimizer.learning_rate
    warmup, end = int(settings.warmup_fraction * config.total_steps), settings.final_learning_rate
    if settings.schedule == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, peak, warmup, config.total_steps, end)
    decay = optax.polynomial_schedule(peak, end, settings.power, config.total_steps - warmup)
    return optax.join_schedules([optax.linear_schedule(0.0, peak, warmup), decay], [warmup])


def create_optimizer(config: FrozenConfigDict, depths: Depths) -> optax.GradientTransformation:
    """Clips the gradient's norm, applies AdamW or Muon, and slows the layers near the input."""
    settings, schedule = config.optimizer, learning_rate_schedule(config)
    if settings.name == "muon":
        rule = optax.contrib.muon(
            schedule,
            weight_decay=settings.weight_decay,
            muon_weight_dimension_numbers=_matrix_axes,
            consistent_rms=_MUON_RMS,
        )
    else:
        rule = optax.adamw(schedule, weight_decay=settings.weight_decay, mask=_decays)
    limit = settings.clip_norm
    steps = [optax.identity() if limit is None else optax.clip_by_global_norm(limit), rule]
    if settings.layer_decay != 1:  # otherwise the state keeps the shape that stored runs have
        steps.append(_by_depth(settings.layer_decay, depths))
    return optax.chain(*steps)


def _by_depth(decay: float, depths: Depths) -> optax.GradientTransformation:
    def scaled(path: Any, update: jax.Array) -> jax.Array:
        return decay ** (depths.top - depths([part.key for part in path])) * update

    return optax.stateless(lambda updates, _: jax.tree.map_with_path(scaled, updates))


def _decays(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: _is_kernel(path), params)


def _matrix_axes(params: Any) -> Any:
    """Each kernel but a head's as a matrix from all it reads to its outputs. Adam has the rest."""

    def axes(path: Any, x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        if not _is_kernel(path) or path[0].key.endswith("head"):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1)

    return jax.tree.map_with_path(axes, params)


def _is_kernel(path: Any) -> bool:
    """Not a norm, a bias, a position table or the network that makes one."""
    return path[-1].key == "kernel" and all(part.key != "positions" for part in path)
