"""AdamW with warm-up and cosine or polynomial decay."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict


def learning_rate_schedule(config: ConfigDict) -> optax.Schedule:
    """Rises linearly from zero to the learning rate, then falls to the final one."""
    settings, peak = config.optimizer, config.optimizer.learning_rate
    warmup, end = int(settings.warmup_fraction * config.total_steps), settings.final_learning_rate
    if settings.schedule == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, peak, warmup, config.total_steps, end)
    decay = optax.polynomial_schedule(peak, end, settings.power, config.total_steps - warmup)
    return optax.join_schedules([optax.linear_schedule(0.0, peak, warmup), decay], [warmup])


def create_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """Clips the gradient's norm, then applies AdamW."""
    limit = config.optimizer.clip_norm
    return optax.chain(
        optax.identity() if limit is None else optax.clip_by_global_norm(limit),
        optax.adamw(
            learning_rate_schedule(config), weight_decay=config.optimizer.weight_decay, mask=_decays
        ),
    )


def _decays(params: Any) -> Any:
    """Only kernels decay: not norms, biases, position tables or the network that makes them."""

    def decays(path: Any, _: Any) -> bool:
        return path[-1].key == "kernel" and all(part.key != "positions" for part in path)

    return jax.tree.map_with_path(decays, params)
