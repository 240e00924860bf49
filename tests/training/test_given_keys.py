"""A setting that was given is used or refused, even if it equals its default."""

import copy
import pickle

import pytest
from ml_collections import ConfigDict

from shiftjax.cli import main
from shiftjax.cli.model_flags import SourceParser
from shiftjax.errors import UsageError
from shiftjax.tasks import TASKS
from shiftjax.training.config import complete, default_config, flatten, given
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import request_of
from shiftjax.weights import runs
from shiftjax.weights.migrations import upgrade

REFUSED = [
    ({"total_steps": 1000, "total_epochs": 2}, "both set"),
    ({"auxiliary_weight": 0.4}, "auxiliary_weight is for segmentation"),
    ({"augment.roll": True}, "augment.roll is for regression"),
    ({"data.ignore_label": 255}, "ignore_label is for segmentation"),
    ({"model.name": "swin_micro_unet", "augment.max_shift": 3}, "this run is for regression"),
    ({"optimizer.power": 1.0}, "power would have no effect.*schedule to 'polynomial'"),
    ({"total_steps": 9, "profile_steps": (10, 20)}, "starts after the last step"),
    ({"steadiness.every": 1}, "every would have no effect.*steadiness.weight"),
    (
        {"model.name": "swin_micro_unet", "augment.flip": False, "augment.negated": ("u",)},
        "negated would have no effect.*augment.flip",
    ),
    (
        {"model.name": "swin_t_upernet", "model.auxiliary_width": None, "auxiliary_weight": 0.4},
        "auxiliary_weight would have no effect",
    ),
]


@pytest.mark.parametrize(("values", "message"), REFUSED)
def test_key_without_effect_is_refused_however_it_is_given(values, message):
    assigned = default_config()
    assigned.update_from_flattened_dict({k: x for k, x in values.items() if "model." not in k})
    assigned.model.update({k.removeprefix("model."): x for k, x in values.items() if "model." in k})
    for config in (values, assigned, copy.deepcopy(assigned), pickle.loads(pickle.dumps(assigned))):
        with pytest.raises(UsageError, match=message):
            complete(config)
    with pytest.raises(UsageError, match=message):
        load_config(overrides=values)


def test_keys_that_nobody_set_stay_unset():
    config = default_config()
    config.total_epochs, config.optimizer.name, config.data.images = 2, "adamw", None
    chosen = {"total_epochs": 2, "optimizer.name": "adamw", "data.images": None}
    assert given(complete(complete(config))) == chosen
    for whole in (config.to_dict(), ConfigDict(config), config.copy_and_resolve_references()):
        assert flatten(complete(whole)) == flatten(config)


def test_flag_for_the_default_length_clears_a_configs_epochs():
    config = load_config("finetune", {"total_steps": 1000})
    assert (config.total_steps, config.total_epochs) == (1000, None)


def test_key_of_another_task_is_refused_once_the_source_has_told_its_own():
    config = complete({"model.name": "owner/name", "unroll": 1})
    config.task = "classification"
    with pytest.raises(UsageError, match="unroll is for regression"):
        complete(config)


def test_stored_run_settles_only_what_was_not_given(finished_run):
    described = runs.stored_run(runs.absolute(finished_run)).description
    asked = {"task": "classification", "data.pixels": "raw"}
    config, chosen, *_ = request_of(asked, upgrade(described, {"seed": 0}))
    assert (config.data.pixels, config.optimizer.own_stages) == ("raw", False)
    assert chosen == asked


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workdir=run", "--distributed", "--coordinator=127.0.0.1:1"], "but not both"),
    ],
)
def test_flag_that_train_would_ignore_is_refused(flags, message, capsys):
    assert main(["train", *flags]) == 2
    assert message in capsys.readouterr().err


def parsed(*arguments):
    parser = SourceParser("predict", "INPUT...", "")
    return parser, parser.parse_with_options(["source", "photo.jpg", *arguments])[0]


def test_flag_of_another_task_is_refused_at_its_default():
    parser, flags = parsed("--top=5")
    assert parser.settings(flags, TASKS["classification"])["top"] == 5
    with pytest.raises(UsageError, match="--top is for classification"):
        parser.settings(flags, TASKS["regression"])


def test_two_spellings_of_an_option_must_agree():
    with pytest.raises(UsageError, match=r"--views and --model\.views differ"):
        parsed("--views=2", "--model.views=4")
