"""A micro model on CIFAR-10 at its own 32×32: the recipe behind docs/results.md.

shiftjax train --config=cifar_micro --workdir=runs/cifar_micro --config.data.data_dir=DIR

DIR holds the prepared set, or a folder cifar10/{train,test}/CLASS. --config.model.name takes any
micro model. An adaptive one lays its grids from the landmark, which was the steadiest under real
shifts, and --config.model.landmark=False gives the paper's method.
"""

from ml_collections import ConfigDict

from shiftjax.models.registry import ADAPTIVE_PREFIX
from shiftjax.training import default_config


def get_config(model_name: str = "a_swin_micro") -> ConfigDict:
    config = default_config()
    config.model.name = model_name
    config.model.landmark = str(model_name).startswith(ADAPTIVE_PREFIX)
    config.data.name = "cifar10"
    config.total_steps = 3500
    config.batch_size = 64
    config.log_every = 100
    config.optimizer.learning_rate = 2e-3
    return config
