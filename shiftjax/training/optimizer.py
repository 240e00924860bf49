"""AdamW with warm-up and cosine decay."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict


def learning_rate_schedule(config: ConfigDict) -> optax.Schedule:
    """Rises linearly from zero to the learning rate, then falls to zero along a cosine."""
    return optax.warmup_cosine_decay_schedule(
        init_value=0.0,
        peak_value=config.optimizer.learning_rate,
        warmup_steps=int(config.optimizer.warmup_fraction * config.total_steps),
        decay_steps=config.total_steps,
    )


def create_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """Clips the gradient's norm, then applies AdamW."""
    return optax.chain(
        optax.clip_by_global_norm(config.optimizer.clip_norm),
        optax.adamw(
            learning_rate_schedule(config), weight_decay=config.optimizer.weight_decay, mask=_decays
        ),
    )


def _decays(params: Any) -> Any:
    """Only kernels decay: not norms, biases, position tables or the network that makes them."""

    def decays(path: Any, _: Any) -> bool:
        return path[-1].key == "kernel" and all(part.key != "positions" for part in path)

    return jax.tree.map_with_path(decays, params)
