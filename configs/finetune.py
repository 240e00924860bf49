"""Fine-tunes a pretrained model, made adaptive, on a folder of photos with a subfolder per class.

shiftjax train --config=finetune --workdir=runs/mine --config.data.name=FOLDER

--config.model.name=SOURCE takes anything else that `load` opens, and --config.model.adaptive=False
gives the baseline. The source brings its image size and normalisation, and the folder its classes.

The accuracy to expect depends on the photos. These are usual settings for a few hundred to a few
thousand of them, and have not been tuned.
"""

from ml_collections import ConfigDict

from shiftjax.errors import UsageError
from shiftjax.training import default_config
from shiftjax.training.config import is_source


def get_config(model_name: str = "google/vit-base-patch16-224") -> ConfigDict:
    if not is_source(model_name):
        raise UsageError(
            f"Fine-tuning needs weights, and {model_name!r} is neither a folder nor an owner/name "
            "on the Hub. To train from scratch, use --config=imagenet."
        )
    config = default_config()
    config.task = "classification"
    config.model.name = model_name
    config.model.adaptive = True
    config.data.name = "./GIVE_A_FOLDER_AS_config.data.name"
    config.total_steps = None
    config.total_epochs = 10
    config.batch_size = 16
    config.label_smoothing = 0.1
    config.log_every = 10
    config.eval_every = 500
    config.augment.crop_area = (0.5, 1.0)
    config.augment.max_shift = 0
    config.optimizer.learning_rate = 1e-4
    config.evaluation.max_shift = 8
    return config
