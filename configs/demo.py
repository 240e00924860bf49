"""The recipe that `make demo` gives each of its three models. The README has their results.

shiftjax train --config=demo --workdir=runs/a_swin
"""

from ml_collections import ConfigDict

from shiftjax.training.config_files import load_config


def get_config() -> ConfigDict:
    recipe = {"optimizer.name": "muon", "optimizer.learning_rate": 8e-3, "total_steps": 800}
    # The filter is part of the adaptive model, so a baseline gets it too.
    return load_config("fashion_mnist", {**recipe, "model.low_pass": True})
