"""Every classification row of the paper, from its flags to its traced train step."""

import dataclasses
import itertools
import re
from pathlib import Path

import jax.numpy as jnp
import pytest

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.layers import GridPolicy
from shiftjax.models import create_model, list_models
from shiftjax.training.config import flatten
from shiftjax.training.config_files import load_config
from shiftjax.training.dry_run import trace_step
from shiftjax.training.loop import train
from tests.support.checkpoints import write_checkpoint
from tests.support.folders import blocks, save

BASELINES = ("swin_t", "swinv2_t", "cvt_13", "mvitv2_t")
MODELS = [prefix + name for name in BASELINES for prefix in ("", "a_")]
CLASSES = {"cifar10": 10, "cifar100": 100, "imagenet2012": 1000}
ROWS = list(itertools.product(CLASSES, MODELS, ("circular", "open")))
MODULES = ("adaptive_tokens", "adaptive_windows", "adaptive_merging")
SWITCHES = (*MODULES, "circular_positions", "low_pass")


def row(data, model, boundary):
    flags = {"data.name": data, "model.name": model, "model.boundary": boundary}
    return load_config("imagenet" if data == "imagenet2012" else "cifar", flags)


def ablation(module):
    return load_config("ablation", {f"model.{module}": False} if module else {})


def differences(config, other):
    values, others = flatten(config), flatten(other)
    return {key for key in values.keys() | others.keys() if values.get(key) != others.get(key)}


@pytest.mark.parametrize(("data", "model", "boundary"), ROWS)
def test_row_pins_the_papers_method(data, model, boundary):
    config, adaptive = row(data, model, boundary), model.startswith("a_")
    method = {"boundary": boundary, "criterion": "l2", **dict.fromkeys(SWITCHES, adaptive)}
    # Stated in the config, so that no default of the library can change it.
    assert {key: config.model[key] for key in method} == method
    built = create_model(**config.model)
    assert built.policy == GridPolicy(**method)
    assert built.policy.anchored == (adaptive and boundary == "circular")
    assert built.num_classes == CLASSES[data]
    assert config.data.image_size == (256 if "swinv2" in model else 224)


@pytest.mark.parametrize("data", CLASSES)
@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_trains_as_its_adaptive_model_does(data, name):
    changed = differences(row(data, name, "open"), row(data, f"a_{name}", "circular"))
    assert changed == {f"model.{key}" for key in ("name", "boundary", *SWITCHES)}


@pytest.mark.parametrize("name", BASELINES)
def test_the_manual_gives_each_familys_recipe(name):
    page = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
    (line,) = re.findall(rf"^\| {name.partition('_')[0]} \| (.*) \| .* \|$", page, re.M | re.I)
    config = load_config("imagenet", {"model.name": name})
    optimizer = config.optimizer
    assert [float(cell.replace("none", "0")) for cell in line.split(" | ")] == pytest.approx(
        [
            *(config.data.image_size, config.batch_size),
            *(optimizer.learning_rate, optimizer.final_learning_rate),
            optimizer.warmup_fraction * config.total_epochs,
            *(optimizer.clip_norm or 0, config.model.drop_path),
        ]
    )


def test_imagenets_shifts_stay_inside_the_photo():
    config = load_config("imagenet")
    scaled = config.data.image_size / config.data.crop_fraction
    assert scaled == config.data.image_size + 2 * config.evaluation.max_shift == 256
    assert (config.data.eval_split, config.model.dtype) == ("validation", "bfloat16")


@pytest.mark.parametrize("name", ["cifar", "ablation"])
@pytest.mark.parametrize(
    ("flags", "max_shift"),
    [({}, 21), ({"model.name": "a_swinv2_t"}, 24), ({"data.image_size": 32}, 3)],
)
def test_cifar_is_shifted_by_three_of_its_own_pixels(name, flags, max_shift):
    config = load_config(name, flags)
    assert config.evaluation.max_shift == max_shift
    assert (config.total_epochs, config.total_steps, config.batch_size) == (100, None, 48)
    assert (config.data.eval_split, config.data.crop_fraction) == ("test", 1)


@pytest.mark.parametrize("name", ["imagenet", "cifar", "ablation"])
def test_the_rate_follows_the_batch_unless_it_is_given(name):
    optimizer = load_config(name, {"batch_size": 512}).optimizer
    assert (optimizer.learning_rate, optimizer.final_learning_rate) == (5e-4, 5e-6)
    flags = {"batch_size": 512, "optimizer.learning_rate": 2e-5}
    assert load_config(name, flags).optimizer.learning_rate == 2e-5
    with pytest.raises(UsageError, match="final_learning_rate is above"):
        load_config(name, flags | {"optimizer.learning_rate": 1e-6})


def test_other_sizes_take_their_familys_recipe():
    for name in list_models():
        if name.endswith("micro"):
            full = next(x for x in MODELS if x.startswith(name.removesuffix("micro")))
            configs = (load_config("imagenet", {"model.name": x}) for x in (name, full))
            assert differences(*configs) == {"model.name"}
    large = load_config("imagenet", {"model.name": "a_swin_b"})
    assert differences(large, load_config("imagenet")) == {"model.name", "model.drop_path"}
    assert large.model.drop_path == 0.5


@pytest.mark.parametrize("name", ["imagenet", "cifar", "ablation", "finetune"])
def test_a_folder_brings_its_own_classes(name, tmp_path):
    assert "num_classes" not in load_config(name, {"data.name": str(tmp_path)}).model


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("imagenet", {"model.name": "a_swint"}, "Did you mean 'a_swin_t'"),
        ("imagenet", {"model.name": "vit_b16"}, "classification recipes 'vit_b16'"),
        ("cifar", {"model.name": "swin_t_upernet"}, "classification recipes"),
        ("cifar", {"model.name": "microsoft/cvt-13"}, "--config=finetune"),
        ("cifar", {"batch_size": "many"}, "config.batch_size must be"),
        ("ablation", {"data.image_size": "big"}, "config.data.image_size must be"),
        ("finetune", {"model.name": "a_swin_t"}, "needs weights"),
    ],
)
def test_mistakes_are_named(name, flags, message):
    with pytest.raises(UsageError, match=message):
        load_config(name, flags)


@pytest.mark.parametrize("module", [None, *MODULES])
def test_ablation_removes_one_module_and_the_anchor(module):
    config, full = ablation(module), row("cifar10", "a_swin_t", "circular")
    removed = {None: [], "adaptive_merging": [module, "low_pass"]}.get(module, [module])
    off = dict.fromkeys(["anchor", *removed], False)
    assert differences(config, full) == {f"model.{key}" for key in off}
    expected = dataclasses.replace(create_model(**full.model).policy, **off)
    assert create_model(**config.model).policy == expected


def test_fine_tuning_without_a_folder_names_the_flag(tmp_path):
    source = write_checkpoint("transformers_vit", tmp_path / "source")
    with pytest.raises(UsageError, match=r"no folder .*config\.data\.name"):
        train(load_config("finetune", {"model.name": str(source)}), tmp_path / "run")


@pytest.mark.slow
def test_fine_tuning_runs_on_fewer_photos_than_a_batch(tmp_path):
    for seed, name in enumerate(["cat", "dog", "owl"] * 3):
        save(blocks(60, 80, seed)[0], tmp_path / f"photos/{name}/{seed}.jpg")
    source = write_checkpoint("transformers_vit", tmp_path / "source")
    flags = {"model.name": str(source), "data.name": str(tmp_path / "photos"), "data.workers": 0}
    assert train(load_config("finetune", flags), tmp_path / "run")["examples"] == 3
    assert shiftjax.metadata(tmp_path / "run").class_names == ("cat", "dog", "owl")
    assert not shiftjax.load(tmp_path / "run")[0].policy.adaptive_tokens


def assert_traces(config):
    # After its second block, a stage only repeats itself.
    with config.unlocked():
        config.model.depths = tuple(min(x, 2) for x in create_model(**config.model).depths)
    _, metrics = trace_step(config).out_info
    assert (metrics["loss"].shape, metrics["loss"].dtype) == ((), jnp.float32)


# The data changes a step's augmentation and head, which no backbone sees. So each model is traced
# once on each boundary, and the data sets take turns.
TRACED = [
    (data, model, boundary)
    for data, (model, boundary) in zip(
        itertools.cycle(CLASSES), itertools.product(MODELS, ("circular", "open")), strict=False
    )
]


@pytest.mark.slow
@pytest.mark.parametrize(("data", "model", "boundary"), TRACED)
def test_rows_step_traces(data, model, boundary):
    assert_traces(row(data, model, boundary))


@pytest.mark.slow
@pytest.mark.parametrize("module", [None, *MODULES])
def test_ablations_step_traces(module):
    assert_traces(ablation(module))
