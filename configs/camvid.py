"""A-Swin micro with UperNet on CamVid's road scenes in 11 classes.

shiftjax train --config=camvid --workdir=runs/camvid --config.data.name=FOLDER

FOLDER holds {images,annotations}/{train,val}. For the baseline, add
--config.model.name=swin_micro_upernet. docs/micro-results.md has the results of both.
"""

from ml_collections import ConfigDict

from shiftjax.training import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "segmentation"
    config.model.name = "a_swin_micro_upernet"
    config.model.low_pass = False  # as in the baseline; the filter costs mIoU here
    config.data.name = "camvid"
    config.data.eval_split = "val"
    # The strides divide 192×256. At other sizes a circular model cuts the scene open to pad it.
    config.data.image_size = 192
    config.data.class_names = (
        *("sky", "building", "pole", "road", "pavement", "tree"),
        *("sign", "fence", "car", "pedestrian", "bicyclist"),
    )
    config.data.ignore_label = 11
    config.total_steps = 3500
    config.batch_size = 4
    config.augment.crop_size = (192, 128)
    config.augment.scale = (1.0, 1.3)
    config.augment.colour = 0.2
    config.optimizer.learning_rate = 3e-3
    config.optimizer.schedule = "polynomial"
    config.optimizer.warmup_fraction = 0.05
    config.evaluation.max_shift = 16
    return config
