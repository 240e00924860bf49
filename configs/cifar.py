"""The paper's CIFAR runs: 100 epochs at a batch of 48, on images enlarged to 224 (SwinV2: 256).

shiftjax train --config=cifar --workdir=runs/cifar10 --config.data.data_dir=DIR

Three flags choose among the paper's thirty-two runs. Leave out the a_ for a baseline.

--config.data.name=cifar10 or cifar100
--config.model.name=a_swin_t, a_swinv2_t, a_cvt_13 or a_mvitv2_t
--config.model.boundary=circular or open

For the adaptive models the paper reports a top-1 of 92 to 97 on CIFAR-10 and 73 to 81 on CIFAR-100,
and on a circular boundary a C-Cons of 99.96 or more. No run of this length has been made with
shiftjax. All else is the family's ImageNet recipe: see docs/recipes.md.
"""

import math

from ml_collections import ConfigDict

from shiftjax.errors import check_integer
from shiftjax.training.config_files import load_config


def get_config(
    model_name: str = "a_swin_t",
    data_name: str = "cifar10",
    batch_size: int = 48,
    data_image_size: int | None = None,
) -> ConfigDict:
    config = load_config(
        "imagenet", {"model.name": model_name, "data.name": data_name, "batch_size": batch_size}
    )
    config.total_epochs = 100
    config.model.dtype = "float32"
    config.data.eval_split = "test"
    config.data.crop_fraction = 1.0
    size = config.data.image_size if data_image_size is None else data_image_size
    check_integer("config.data.image_size", size)
    # Three of CIFAR's own pixels, at the model's resolution.
    config.evaluation.max_shift = math.ceil(3 * size / 32)
    return config
