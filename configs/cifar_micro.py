"""A micro model on CIFAR-10 at its own 32×32: the recipe behind docs/micro-results.md.

shiftjax train --config=cifar_micro --workdir=runs/cifar_micro --config.data.data_dir=DIR

DIR holds the prepared set, or a folder cifar10/{train,test}/CLASS. --config.model.name takes any
micro model. An adaptive one lays its grids from the landmark, which was the steadiest under real
shifts. --config.model.landmark=False gives the paper's method, and so does a flag for the boundary,
the criterion or a module, which the landmark would leave without effect.
"""

from typing import Any

from ml_collections import ConfigDict

from shiftjax.training import default_config


def get_config(
    model_name: str = "a_swin_micro",
    model_boundary: Any = None,
    model_criterion: str | None = None,
    model_adaptive_tokens: bool | None = None,
    model_adaptive_windows: bool | None = None,
    model_adaptive_merging: bool | None = None,
) -> ConfigDict:
    config = default_config()
    config.model.name = model_name
    switches = model_adaptive_tokens, model_adaptive_windows, model_adaptive_merging
    is_usual = all(flag is None for flag in (model_boundary, model_criterion, *switches))
    config.model.landmark = is_usual and str(model_name).startswith("a_")
    config.data.name = "cifar10"
    config.total_steps = 2400
    config.batch_size = 64
    config.log_every = 100
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 8e-3
    return config
