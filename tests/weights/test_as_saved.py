"""Checkpoints as people save them, and exports as people edit them."""

import functools
import json
import operator

import chex
import hypothesis
import jax
import numpy as np
import pytest
from flax import traverse_util
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import shiftjax
from scripts.random_weights import random_photo
from shiftjax.errors import UsageError
from shiftjax.weights.adapting import adapt
from shiftjax.weights.exports import write_export
from shiftjax.weights.loading import open_saved
from tests.support.checkpoints import write_checkpoint
from tests.weights.test_pretrained import refusal


def rename(folder, new_name):
    tensors = load_file(path := folder / "model.safetensors")
    save_file({new_name(name): x for name, x in tensors.items() if new_name(name)}, path)
    return folder


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def weights(source, **options):
    return adapt(open_saved(source), options).read()


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda x: f"module.{x}",
        lambda x: f"net._orig_mod.module.{x}",
        lambda x: x.replace("blocks.0.", "blocks.0._checkpoint_wrapped_module."),
    ],
)
def test_names_that_wrappers_add_are_taken_off(tmp_path, wrapped):
    expected = weights(write_checkpoint("timm_swin", tmp_path))
    chex.assert_trees_all_equal(weights(rename(tmp_path, wrapped)), expected)


def test_wrappers_own_tensors_are_left_out_aloud(tmp_path):
    expected = weights(write_checkpoint("timm_swin", tmp_path))
    write_checkpoint("timm_swin", tmp_path, tensors={"loss.weight": np.ones(5, "f")})
    rename(tmp_path, lambda x: x if "loss" in x else f"model.{x}")
    with pytest.warns(UserWarning, match="such as loss.weight"):
        chex.assert_trees_all_equal(weights(tmp_path), expected)


def test_two_models_in_one_file_are_not_chosen_between(tmp_path):
    tensors = load_file(path := write_checkpoint("timm_swin", tmp_path) / "model.safetensors")
    save_file({f"{x}.{name}": y for x in ("ema", "model") for name, y in tensors.items()}, path)
    assert "several models, under 'ema.' and 'model.'" in refusal(tmp_path)


def test_timm_wrapper_has_timms_files(tmp_path):
    wrapper = {"model_type": "timm_wrapper", "label_names": list("abcde")}
    folder = write_checkpoint("timm_swin", tmp_path / "wrapped", config=wrapper)
    chex.assert_trees_all_equal(weights(folder), weights(write_checkpoint("timm_swin", tmp_path)))
    assert shiftjax.metadata(folder).class_names == tuple("abcde")
    edit(folder / "config.json", architectures=["TimmWrapperModel"])
    assert "head" not in weights(rename(folder, lambda x: x * ("head." not in x)))["params"]


def test_bare_vit_leaves_its_pooler_behind(tmp_path):
    pooler = {"pooler.dense.weight": np.ones((16, 16), "f"), "pooler.dense.bias": np.ones(16, "f")}
    expected = weights(write_checkpoint("transformers_vit", tmp_path), num_classes=None)
    write_checkpoint(
        "transformers_vit", tmp_path, config={"architectures": ["ViTModel"]}, tensors=pooler
    )
    rename(tmp_path, lambda x: x.removeprefix("vit.") * ("classifier" not in x))
    chex.assert_trees_all_equal(weights(tmp_path), expected)


def test_trainers_folder_gives_its_last_step(tmp_path):
    for step in (500, 1500, 1000):
        labels = {"id2label": {i: f"{step} {i}" for i in range(5)}}
        write_checkpoint("transformers_vit", tmp_path / f"checkpoint-{step}", config=labels)
    with pytest.warns(UserWarning, match="checkpoint-1500, the last step"):
        assert shiftjax.metadata(tmp_path).class_names[0] == "1500 0"


@pytest.mark.filterwarnings("ignore:.*does not res")
@pytest.mark.parametrize(
    "changes",
    [
        {"do_rescale": False},
        {"do_rescale": False, "image_mean": [102, 127.5, 153], "image_std": [51, 76.5, 102]},
        {"rescale_factor": 2 / 255, "image_mean": [0.8, 1, 1.2], "image_std": [0.4, 0.6, 0.8]},
        {"do_resize": False, "size": 99},
    ],
)
def test_processor_with_a_step_changed_gives_the_same_pixels(tmp_path, changes):
    photo = random_photo().resize((32, 32))
    expected = shiftjax.metadata(write_checkpoint("transformers_vit", tmp_path)).preprocessing(
        photo
    )
    edit(tmp_path / "preprocessor_config.json", **changes)
    np.testing.assert_allclose(
        shiftjax.metadata(tmp_path).preprocessing(photo), expected, atol=1e-5
    )


def processed_by(folder, name="transformers_vit", **processor):
    (write_checkpoint(name, folder) / "preprocessor_config.json").write_text(json.dumps(processor))
    return shiftjax.metadata(folder).preprocessing


@pytest.mark.parametrize(
    ("processor", "step", "fitting", "other"),
    [
        ({"size": {"shortest_edge": 32}}, "crop", (48, 48), (96, 32)),
        ({"do_resize": False}, "resize", (32, 32), (48, 48)),
    ],
)
def test_image_that_needs_a_step_which_the_processor_lacks_is_refused(
    tmp_path, processor, step, fitting, other
):
    preprocess = processed_by(tmp_path, **processor)
    assert preprocess(random_photo().resize(fitting)).shape == (32, 32, 3)
    with pytest.raises(UsageError, match=f"set `accept` to {step}"):
        preprocess(photo := random_photo().resize(other))
    assert preprocess.with_settings({"accept": step})(photo).shape == (32, 32, 3)


@pytest.mark.filterwarnings("ignore:.*has no preprocessor_config")
def test_normalisation_of_a_vit_is_not_guessed(tmp_path):
    (write_checkpoint("transformers_vit", tmp_path) / "preprocessor_config.json").unlink()
    with pytest.raises(UsageError, match="Save its processor beside it"):
        shiftjax.metadata(tmp_path).preprocessing(random_photo())


def test_segmenter_whose_processor_does_not_resize_keeps_an_images_size(tmp_path):
    preprocess = processed_by(tmp_path, "transformers_upernet", do_resize=False)
    assert preprocess(random_photo().resize((90, 70))).shape == (70, 90, 3)


def test_another_task_reads_the_same_pixels(tmp_path):
    """`embed` takes a segmenter's backbone in this way."""
    saved = adapt(open_saved(write_checkpoint("transformers_upernet", tmp_path)), {"bits": 12})
    preprocess = adapt(saved, {"task": "classification"}).description.metadata.preprocessing
    assert preprocess.bits == 12


def test_processor_has_the_defaults_of_its_class(tmp_path):
    bit = processed_by(tmp_path, image_processor_type="BitImageProcessor", size=40, crop_size=32)
    assert (bit.image_size, bit.crop_fraction, bit.keep_aspect) == (32, 0.8, True)
    assert bit.mean == pytest.approx((0.481, 0.458, 0.408), abs=1e-3)
    deit = processed_by(tmp_path, feature_extractor_type="DeiTFeatureExtractor", size=256)
    assert (deit.image_size, deit.crop_fraction, deit.keep_aspect) == (224, 0.875, False)


def test_processor_without_a_name_is_its_familys(tmp_path):
    bit = processed_by(tmp_path / "a", "transformers_dinov2", size=56, crop_size=28)
    assert (bit.image_size, bit.crop_fraction, bit.keep_aspect) == (28, 0.5, True)
    segformer = processed_by(tmp_path / "b", "transformers_upernet", size=64)
    assert segformer.mean == (0.485, 0.456, 0.406)


@pytest.mark.parametrize("name", ["transformers_vit", "transformers_upernet"])
@pytest.mark.parametrize(
    "changes",
    [
        {"image_processor_type": "LevitImageProcessor"},
        {"do_flip_channel_order": True},
        {"do_pad": True},
        {"size": {"shortest_edge": 32, "longest_edge": 32}},
    ],
)
def test_processor_with_a_step_of_its_own_takes_no_image_unless_told_to(tmp_path, changes, name):
    preprocess = processed_by(tmp_path, name, **{"size": 32, **changes})
    with pytest.raises(UsageError, match="set `accept` to steps"):
        preprocess(photo := random_photo().resize((40, 40)))
    assert preprocess.with_settings({"accept": "steps"})(photo).shape == (32, 32, 3)


def test_layout_that_is_not_read_is_named_with_its_remedy(tmp_path):
    folder = write_checkpoint("timm_swin", tmp_path / "old")
    rename(folder, lambda x: x.replace("layers.1.downsample", "layers.0.downsample"))
    assert "layout of the Swin authors" in refusal(folder)
    (tmp_path / "adapter_config.json").write_text("{}")
    (folder / "config.json").unlink()
    assert "merge_and_unload" in refusal(tmp_path)


def test_oblong_window_and_image_can_be_changed_and_exported(tmp_path):
    saved = open_saved(write_checkpoint("timm_swin_oblong", tmp_path / "swin"))
    write_export(tmp_path / "export", adapt(saved, {"window": (4, 6), "image_size": (64, 32)}))
    model, variables = shiftjax.load(tmp_path / "export")
    assert shiftjax.metadata(tmp_path / "export").preprocessing(random_photo()).shape == (64, 32, 3)
    before, after = (
        x["params"]["stage_0"]["block_0"]["attention"]["positions"]["table"]
        for x in (saved.read(), variables)
    )
    assert model.window == (4, 6)
    assert before.shape == after.shape
    assert not np.allclose(before, after)
    np.testing.assert_allclose(before[38], after[38], atol=0.1 * np.ptp(before))  # distance zero


@pytest.fixture(
    scope="module", params=["transformers_swinv2", "transformers_upernet", "transformers_vit"]
)
def export(request, tmp_path_factory):
    source = write_checkpoint(request.param, tmp_path_factory.mktemp("source"))
    write_export(folder := tmp_path_factory.mktemp("export"), open_saved(source))
    return folder, (folder / "config.json").read_text(), weights(folder)


ABSENT = object()
SCALARS = [
    None,
    True,
    False,
    -1,
    0,
    1,
    3,
    10**6,
    10**30,
    0.5,
    1e-9,
    float("nan"),
    "",
    "0,5",
    "false",
]
VALUES = st.sampled_from([ABSENT, {}, {"0": "a"}, [[1, 2], 3], *SCALARS]) | st.lists(
    st.sampled_from(SCALARS), max_size=3
)


@pytest.mark.slow
@pytest.mark.usefixtures("unchecked_annotations")
@hypothesis.settings(
    max_examples=150, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture]
)
@hypothesis.given(st.data())
def test_edited_description_loads_as_it_says_or_gets_one_line(export, data):
    folder, text, stored = export
    config = json.loads(text)
    paths = [*traverse_util.flatten_dict(config), ("options",), ("metadata", "preprocessing")]
    (*parents, key), value = data.draw(st.sampled_from(paths)), data.draw(VALUES)
    section = functools.reduce(operator.getitem, parents, config)
    section.pop(key) if value is ABSENT else section.update({key: value})
    (folder / "config.json").write_text(json.dumps(config))
    try:
        saved = open_saved(folder)
        variables, metadata = saved.read(), saved.description.metadata
    except UsageError as error:
        (_,) = str(error).splitlines()
        return
    chex.assert_trees_all_equal(variables, stored)
    pixels = metadata.preprocessing(random_photo())
    assert np.isfinite(pixels).all()
    assert list(metadata.class_names) == config["metadata"]["class_names"]
    shape = jax.ShapeDtypeStruct((1, *metadata.preprocessing.shape), pixels.dtype)
    logits = jax.eval_shape(saved.description.model.apply, variables, shape)
    assert logits.shape[-1] == len(metadata.class_names)


def test_names_in_any_encoding_survive_an_export(tmp_path):
    names = ("caf\udce9", "café", "猫", "a\\b", '"')
    labels = {"id2label": dict(enumerate(names))}
    saved = open_saved(write_checkpoint("transformers_vit", tmp_path / "vit", config=labels))
    write_export(tmp_path / "export", saved)
    assert shiftjax.metadata(tmp_path / "export").class_names == names


def test_what_a_killed_export_left_does_not_block_the_next(tmp_path):
    saved = open_saved(write_checkpoint("transformers_vit", tmp_path / "vit"))
    (left := tmp_path / "export/.partial-x").mkdir(parents=True)
    (left / "config.json").touch()
    (left.parent / "model.safetensors").write_text("moved before the kill")
    write_export(left.parent, saved)
    assert not left.exists()
    assert sorted(x.name for x in left.parent.glob("[!.]*")) == ["config.json", "model.safetensors"]
    chex.assert_trees_all_equal(weights(left.parent), saved.read())
