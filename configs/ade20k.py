"""The paper's UperNet runs on ADE20K: 160,000 steps at a batch of 16, on crops of 512×512.

shiftjax train --config=ade20k --workdir=runs/ade20k --config.data.data_dir=FOLDER

FOLDER is ADEChallengeData2016, or holds it. Two flags choose among the paper's eight runs:

--config.model.name=a_swin_t_upernet, swin_t_upernet, a_swinv2_t_upernet or swinv2_t_upernet
--config.model.boundary=circular or open

Its backbones start from ImageNet weights. Give such a source as model.name, and then choose the
adaptive model by flags, since a source brings its own options:

--config.model.name=SOURCE --config.model.boundary=circular
--config.model.adaptive=True --config.model.low_pass=True

The paper reports an mIoU of 43 to 46, and for the circular adaptive models an mASCC of 100. No run
of this length has been made with shiftjax.
"""

from ml_collections import ConfigDict

from shiftjax.training import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "segmentation"
    config.model.name = "a_swin_t_upernet"
    config.model.num_classes = 150
    config.model.criterion = "l2"
    config.model.drop_path = 0.3
    config.data.name = "ade20k"
    config.data.train_split = "training"
    config.data.eval_split = "validation"
    config.data.image_size = 512
    config.data.mean = (0.485, 0.456, 0.406)
    config.data.std = (0.229, 0.224, 0.225)
    config.total_steps = 160_000
    config.batch_size = 16
    config.log_every = 50
    config.checkpoint_every = 4000
    config.eval_every = 16_000
    config.augment.crop_size = 512
    config.augment.scale = (0.5, 2.0)
    config.augment.colour = 0.3
    config.augment.max_shift = 0
    config.optimizer.learning_rate = 6e-5
    config.optimizer.schedule = "polynomial"
    config.optimizer.warmup_fraction = 1500 / 160_000
    config.optimizer.weight_decay = 0.01
    config.optimizer.clip_norm = None
    config.evaluation.tile = 512
    config.evaluation.max_shift = 32
    return config
