"""A-Swin micro with UperNet, on scenes composed from the bundled Fashion-MNIST or on a folder.

shiftjax train --config=segmentation --workdir=runs/scenes
shiftjax train --config=segmentation --workdir=runs/mine --config.data.name=FOLDER

On the scenes expect an mIoU near 30 and mASCC 100, after about three minutes on two CPU cores.
"""

from ml_collections import ConfigDict

from shiftjax.training import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "segmentation"
    config.model.name = "a_swin_micro_upernet"
    config.data.name = "fashion_mnist_small"
    config.total_steps = 1000
    config.batch_size = 8
    config.augment.scale = (0.8, 1.25)
    config.augment.colour = 0.1
    config.optimizer.learning_rate = 3e-3
    config.optimizer.schedule = "polynomial"
    config.optimizer.warmup_fraction = 0.05
    return config
