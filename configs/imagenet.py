"""The paper's ImageNet runs: 300 epochs, each family with its own published recipe.

shiftjax train --config=imagenet --workdir=runs/imagenet --config.data.data_dir=DIR

Two flags choose among the paper's sixteen runs. Leave out the a_ for a baseline.

--config.model.name=a_swin_t, a_swinv2_t, a_cvt_13 or a_mvitv2_t
--config.model.boundary=circular or open

The paper reports a top-1 of 77 to 80 on a circular boundary and 81 to 82 on an open one, and for
the circular adaptive models a C-Cons of 99.98 or more. No run of this length has been made with
shiftjax. docs/recipes.md gives every row, the sources, and where these recipes depart from them.
"""

from typing import NamedTuple

from ml_collections import ConfigDict

from shiftjax import create_model, list_models
from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.training import default_config
from shiftjax.training.config import is_source

EPOCHS = 300
CLASSES = {"imagenet2012": 1000, "cifar10": 10, "cifar100": 100}


class Recipe(NamedTuple):
    """What differs between the families. The rates are those for this batch size."""

    image_size: int
    batch_size: int
    learning_rate: float
    final_learning_rate: float
    warmup_epochs: int
    clip_norm: float | None
    drop_path: float


RECIPES = {
    "swin": Recipe(224, 1024, 1e-3, 1e-5, warmup_epochs=20, clip_norm=5.0, drop_path=0.2),
    "swinv2": Recipe(256, 1024, 1e-3, 1e-5, warmup_epochs=20, clip_norm=5.0, drop_path=0.2),
    "cvt": Recipe(224, 2048, 2e-3, 1e-5, warmup_epochs=5, clip_norm=None, drop_path=0.1),
    "mvitv2": Recipe(224, 1024, 1e-3, 4e-6, warmup_epochs=70, clip_norm=1.0, drop_path=0.1),
}


def get_config(
    model_name: str = "a_swin_t", data_name: str = "imagenet2012", batch_size: int | None = None
) -> ConfigDict:
    recipe = _recipe_of(model_name)
    batch_size = recipe.batch_size if batch_size is None else batch_size
    check_integer("config.batch_size", batch_size)

    config = default_config()
    config.task = "classification"
    config.total_steps = None
    config.total_epochs = EPOCHS
    config.batch_size = batch_size
    config.label_smoothing = 0.1
    config.log_every = 100
    config.checkpoint_every = 1000
    config.eval_every = 10_000

    config.model.name = model_name
    config.model.dtype = "bfloat16"
    # Swin-S and Swin-B keep their own, higher rates.
    config.model.drop_path = max(recipe.drop_path, create_model(model_name).drop_path)
    if classes := CLASSES.get(str(data_name).partition(":")[0]):  # a dry run has no data to ask
        config.model.num_classes = classes

    # The paper's method, whatever the library's defaults are.
    config.model.boundary = "circular"
    config.model.criterion = "l2"
    modules = "adaptive_tokens", "adaptive_windows", "adaptive_merging", "circular_positions"
    config.model.update(dict.fromkeys((*modules, "low_pass"), model_name.startswith("a_")))
    # The paper has no anchor. It only breaks ties, and results.json has C-Cons without it too.
    config.model.anchor = None

    config.data.name = data_name
    config.data.eval_split = "validation"
    config.data.image_size = recipe.image_size
    config.data.enlarge = True
    config.data.crop_fraction = 224 / 256
    config.data.mean = (0.485, 0.456, 0.406)
    config.data.std = (0.229, 0.224, 0.225)
    config.evaluation.max_shift = 16  # two 224 crops of a 256 image

    config.augment.crop_area = (0.08, 1.0)
    config.augment.max_shift = 0
    config.augment.flip = True
    config.augment.rand_augment = 9
    config.augment.mixup = 0.8
    config.augment.cutmix = 1.0
    config.augment.erase = 0.25

    scale = batch_size / recipe.batch_size  # each family's repository scales its rate
    config.optimizer.learning_rate = scale * recipe.learning_rate
    config.optimizer.final_learning_rate = scale * recipe.final_learning_rate
    config.optimizer.schedule = "cosine"
    config.optimizer.warmup_fraction = recipe.warmup_epochs / EPOCHS
    config.optimizer.weight_decay = 0.05
    config.optimizer.clip_norm = recipe.clip_norm
    config.optimizer.ema_decay = None
    return config


def _recipe_of(model_name: str) -> Recipe:
    families = {name: name.removeprefix("a_").partition("_")[0] for name in list_models()}
    names = [
        name
        for name in families
        if families[name] in RECIPES and not name.endswith(("_upernet", "_unet"))
    ]
    if is_source(model_name):
        raise UsageError(f"The paper trains from scratch. For {model_name} use --config=finetune.")
    if model_name not in names:
        raise unknown("model for the paper's classification recipes", model_name, names)
    return RECIPES[families[model_name]]
