"""DINOv2 through `load`. `test_pretrained.py` compares its outputs with transformers'."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shiftjax
from scripts.random_weights import all_logits, random_images
from shiftjax.cli import main
from shiftjax.errors import UsageError
from shiftjax.layers import GridPolicy
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train
from tests.support import arrays, promises
from tests.support.checkpoints import RECORDINGS, write_checkpoint

BARE = "transformers_dinov2_registers_bare"
TINY = {"width": 8, "depths": (1,), "num_heads": (1,), "patch": 4, "image_size": 8, "registers": 2}


@pytest.fixture
def bare(tmp_path):
    return write_checkpoint(BARE, tmp_path / "bare")


def output_shape(loaded, *size):
    return jax.eval_shape(loaded[0].apply, loaded[1], random_images(*size)).shape


def test_control_the_other_filter_does_not_match(bare):
    (output,) = RECORDINGS[BARE]["outputs"]
    actual = all_logits(*shiftjax.load(bare, antialias=False), random_images(*output["size"]))
    assert arrays.relative_errors(actual, output["logits"]).min() > 1e-3


def test_new_size_changes_only_the_preprocessing(bare):
    """So the table is interpolated once, from the size that it was saved at."""
    saved, resized = shiftjax.load(bare), shiftjax.load(bare, image_size=56)
    assert resized[0] == saved[0]
    chex.assert_trees_all_equal(resized[1], saved[1])
    preprocessing = shiftjax.metadata(bare, image_size=56).preprocessing
    assert (preprocessing.image_size, preprocessing.crop_fraction) == (56, 0.875)


def test_head_is_added_and_removed(bare, tmp_path):
    model, variables = shiftjax.load(bare)
    assert (model.num_classes, model.registers) == (None, 3)
    _, headed = shiftjax.load(bare, num_classes=7)
    assert headed["params"].pop("head")["kernel"].shape == (32, 7)
    chex.assert_trees_all_equal(headed, variables)
    classifier = write_checkpoint("transformers_dinov2_registers", tmp_path / "classifier")
    assert shiftjax.load(classifier, num_classes=None)[0] == model


@pytest.mark.parametrize(
    "options", arrays.first_quick([{}, {"num_classes": 2}, {"task": "segmentation"}])
)
def test_export_opens_again(bare, options, tmp_path):
    options = {"image_size": 56, **options}
    flags = [f"--model.{key}={value}" for key, value in options.items()]
    assert main(["export", str(bare), str(tmp_path / "export"), "--adaptive", *flags]) == 0
    expected = shiftjax.load(bare, adaptive=True, **options)
    model, variables = shiftjax.load(tmp_path / "export")
    assert model == expected[0]
    assert model.policy == GridPolicy.fixed(adaptive_tokens=True)
    chex.assert_trees_all_equal(variables, expected[1])
    assert shiftjax.metadata(tmp_path / "export") == shiftjax.metadata(bare, **options)


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_segmenter_keeps_the_backbone_and_labels_every_pixel(bare, boundary):
    options = {"num_classes": 3, "decoder_width": 4, "boundary": boundary, "adaptive": True}
    segmenter = shiftjax.load(bare, task="segmentation", **options)
    assert output_shape(segmenter, 19, 53) == (2, 19, 53, 3)
    expected = shiftjax.load(bare)[1]["params"]
    del expected["norm"]
    chex.assert_trees_all_equal(segmenter[1]["params"]["backbone"], expected)


@pytest.mark.slow
def test_fine_tuning_moves_every_parameter(bare, tiny_overrides, tmp_path):
    overrides = {key: x for key, x in tiny_overrides.items() if not key.startswith("model.")}
    overrides |= {"total_steps": 4, "checkpoint_every": 4, "data.eval_split": "test[:16]"}
    overrides |= {"model.name": bare, "model.adaptive": True, "optimizer.learning_rate": 1e-4}
    train(load_config(overrides=overrides | {"data.image_size": 32}), tmp_path / "run")
    model, tuned = shiftjax.load(tmp_path / "run")
    expected, start = shiftjax.load(bare, adaptive=True, num_classes=10)
    assert model == expected
    changes = jax.tree.leaves(jax.tree.map(lambda a, b: np.abs(a - b).max(), tuned, start))
    assert 0 < min(changes) <= max(changes) < 1e-3


@pytest.mark.slow
def test_every_parameter_gets_a_gradient_under_remat():
    model = shiftjax.create_model("dinov2_s14", adaptive_tokens=True, remat=True, **TINY)
    assert promises.without_gradient(model, arrays.noise(2, 13, 18, 1)) == []


def test_registers_keep_their_weight_beside_a_patch_over_the_border():
    """Each pixel holds its column, so the criterion can ask for an offset of 1."""
    images = jnp.broadcast_to(jnp.arange(8.0)[:, None], (1, 4, 8, 1))
    model = shiftjax.create_model(
        "dinov2_s14", adaptive_tokens=True, criterion=lambda x: -abs(x[0, 0, 0] - 1), **TINY
    )
    variables = arrays.random_variables(model, images)
    variables["params"]["tokenizer"]["kernel"] = jnp.zeros((4, 4, 1, 8)).at[0, 0, 0, 0].set(1)

    _, biases = jax.jit(promises.with_attention_biases, static_argnums=0)(model, variables, images)
    np.testing.assert_allclose(np.exp(biases).ravel(), [1, 1, 1, 1, 0.75**3], rtol=1e-5)


def test_narrow_dtype_is_kept():
    model = shiftjax.create_model("dinov2_s14", dtype="bfloat16", **TINY)
    run = functools.partial(model.init_with_output, method=promises.logits_and_levels)
    (logits, (level,)), _ = jax.eval_shape(run, jax.random.key(0), jnp.ones((1, 13, 18, 3)))
    assert (logits.dtype, level.tokens.dtype) == (jnp.bfloat16, jnp.bfloat16)
    assert level.tokens.shape == (1, 3, 4, 8)


def test_without_its_processor_it_gets_the_published_one(bare):
    (bare / "preprocessor_config.json").unlink()
    with pytest.warns(UserWarning, match="has no preprocessor_config.json"):
        usual = shiftjax.metadata(bare).preprocessing
    assert (usual.image_size, usual.crop_fraction, usual.keep_aspect) == (224, 0.875, True)


def test_mask_token_may_be_absent_and_registers_may_not(tmp_path):
    shiftjax.load(write_checkpoint(BARE, tmp_path, tensors={"embeddings.mask_token": None}))
    with pytest.raises(UsageError, match="register_tokens is"):
        shiftjax.load(tmp_path, registers=0)
