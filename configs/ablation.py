"""The paper's ablation: A-Swin-T on CIFAR-10 with a circular boundary, less one module.

shiftjax train --config=ablation --workdir=runs/ablation --config.data.data_dir=DIR FLAG

FLAG                                     The paper's top-1 and C-Cons
none                                     93.39  100
--config.model.adaptive_tokens=False     93.66  96.29
--config.model.adaptive_windows=False    93.24  95.62
--config.model.adaptive_merging=False    91.67  94.62

No run of this length has been made with shiftjax.
"""

from ml_collections import ConfigDict

from shiftjax.training.config_files import load_config


def get_config(
    model_adaptive_merging: bool = True,
    model_name: str | None = None,
    data_name: str | None = None,
    batch_size: int | None = None,
    data_image_size: int | None = None,
) -> ConfigDict:
    flags = {
        "model.name": model_name,
        "data.name": data_name,
        "batch_size": batch_size,
        "data.image_size": data_image_size,
    }
    config = load_config("cifar", {key: x for key, x in flags.items() if x is not None})
    config.model.anchor = False  # in the full row too, so that the rows differ by one module
    if not model_adaptive_merging:
        config.model.low_pass = False  # the filter is a part of A-PMerge
    return config
