"""Fine-tunes a pretrained model on a folder of photos with a subfolder per class.

shiftjax train --config=finetune --workdir=runs/mine --config.data.name=FOLDER

--config.model.name=SOURCE takes anything else that `load` opens. The source brings its grids, its
image size and its normalisation, and the folder its classes. --config.model.boundary=circular asks
for the paper's exact model, with adaptive grids.

The run starts as a linear probe of the frozen features, and should end above that. docs/recipes.md
has figures for 100 and for 1,000 images.
"""

from ml_collections import ConfigDict

from shiftjax.errors import UsageError
from shiftjax.training import default_config
from shiftjax.training.config import is_source, set_defaults


def get_config(
    model_name: str = "google/vit-base-patch16-224", model_boundary: str | None = None
) -> ConfigDict:
    if not is_source(model_name):
        raise UsageError(
            f"Fine-tuning needs weights, and {model_name!r} is neither a folder nor an owner/name "
            "on the Hub. To train from scratch, use --config=imagenet."
        )
    config = default_config()
    config.task = "classification"
    config.model.name = model_name
    # None keeps the source's grids. With fixed ones, wrapping round would promise nothing.
    config.model.adaptive = True if model_boundary == "circular" else None
    config.data.name = "./GIVE_A_FOLDER_AS_config.data.name"
    config.total_steps = None
    config.total_epochs = 10
    config.batch_size = 16
    config.label_smoothing = 0.1
    config.log_every = 10
    config.eval_every = 500
    config.augment.crop_area = (0.5, 1.0)
    config.augment.max_shift = 0
    config.evaluation.max_shift = 8
    # As defaults, these make way for the values of a run that began under the earlier recipe.
    set_defaults(
        config, {"fit_head": True, "optimizer.learning_rate": 3e-5, "optimizer.layer_decay": 0.8}
    )
    return config
