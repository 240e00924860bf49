"""A-Swin micro on the bundled part of Fashion-MNIST. This is the default config.

shiftjax train --workdir=runs/fashion

Expect a top-1 near 80, C-Cons 100 and S-Cons near 97, after about three minutes on two CPU cores.
"""

from ml_collections import ConfigDict

from shiftjax.training import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.name = "a_swin_micro"
    config.data.name = "fashion_mnist_small"
    config.total_steps = 1200
    config.batch_size = 64
    config.optimizer.learning_rate = 2e-3
    config.augment.flip = False
    return config
