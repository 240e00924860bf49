"""Loading the checkpoints of timm and transformers."""

import functools
import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from safetensors.numpy import load_file, save_file

import shiftjax
from scripts.random_weights import all_logits, random_images, random_photo, sampled
from shiftjax.errors import UsageError
from shiftjax.layers import GridPolicy
from tests.support import arrays
from tests.support.checkpoints import RECORDINGS, write_checkpoint

NORM = "swin.layernorm.weight"


@pytest.fixture
def swin(tmp_path):
    return functools.partial(write_checkpoint, "transformers_swin", tmp_path)


def logits(loaded, *size):
    return sampled(all_logits(*loaded, random_images(*size)))


def refusal(source, **options):
    with pytest.raises(UsageError) as caught:
        shiftjax.load(source, **options)
    (line,) = str(caught.value).splitlines()
    return line


@pytest.mark.parametrize(
    "name", arrays.quick_if(lambda x: x.endswith(("_swin", "_vit")), RECORDINGS)
)
def test_logits_and_pixels_match_the_reference(name, tmp_path):
    folder, recording = write_checkpoint(name, tmp_path), RECORDINGS[name]
    (output,) = recording["outputs"]
    actual = logits(shiftjax.load(folder), *output["size"])
    assert arrays.relative_errors(actual, output["logits"]).max() < 1e-4

    pixels = shiftjax.metadata(folder).preprocessing(random_photo())
    diagonal = np.diagonal(pixels)[:, :: len(pixels) // 8]
    np.testing.assert_allclose(diagonal, recording["pixel_diagonal"], atol=1e-5)


def test_control_two_swapped_tensors_do_not_match(swin):
    tensors, (output,) = (
        load_file(swin() / "model.safetensors"),
        RECORDINGS["transformers_swin"]["outputs"],
    )
    query, key = (
        f"swin.encoder.layers.0.blocks.1.attention.self.{x}.weight" for x in ("query", "key")
    )
    loaded = shiftjax.load(swin(tensors={query: tensors[key], key: tensors[query]}))
    assert arrays.relative_errors(logits(loaded, *output["size"]), output["logits"]).min() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("transformers_cvt", GridPolicy(boundary="open", low_pass=False)),
        ("transformers_vit", GridPolicy.fixed(adaptive_tokens=True)),
    ],
)
def test_adaptive_model_has_the_same_weights(name, policy, tmp_path):
    baseline = shiftjax.load(write_checkpoint(name, tmp_path))
    adaptive = shiftjax.load(tmp_path, adaptive=True)
    assert (baseline[0].policy, adaptive[0].policy) == (GridPolicy.fixed(), policy)
    chex.assert_trees_all_equal(adaptive[1], baseline[1])
    # A ViT would be invariant by the anchor alone.
    anchored = shiftjax.load(tmp_path, adaptive=True, boundary="circular")[0].policy.anchored
    assert anchored == ("vit" not in name)


def test_bare_model_gives_the_pooled_features(swin):
    model, variables = shiftjax.load(folder := swin(), num_classes=None)
    tensors = load_file(folder / "model.safetensors")
    bare = {key.removeprefix("swin."): x for key, x in tensors.items() if "classifier" not in key}
    swin(config={"architectures": ["SwinModel"]}, tensors=dict.fromkeys(tensors) | bare)
    assert shiftjax.load(folder)[0] == model
    chex.assert_trees_all_equal(shiftjax.load(folder)[1], variables)


def test_metadata_follows_the_options(swin):
    metadata = shiftjax.metadata(swin(), image_size=64, num_classes=2, adaptive=True)
    assert (metadata.preprocessing.image_size, metadata.class_names) == (64, ("0", "1"))


def test_nearly_right_folder_is_explained(tmp_path):
    folder = write_checkpoint("transformers_swin", tmp_path / "final")
    assert f"Did you mean {folder}?" in refusal(tmp_path)
    (folder / "model.safetensors").rename(folder / "model.fp16.safetensors")
    assert "Rename model.fp16.safetensors" in refusal(folder)


def test_class_names(tmp_path):
    labels = {str(i): f"bird {i}" for i in (10, 2, 1, 0, 3, 4, 5, 6, 7, 8, 9)}
    write_checkpoint("transformers_vit", tmp_path / "a", config={"id2label": labels})
    assert shiftjax.metadata(tmp_path / "a").class_names == tuple(f"bird {i}" for i in range(11))
    assert shiftjax.metadata(write_checkpoint("timm_swin", tmp_path)).class_names == tuple("01234")
    names = {"label_names": list("abcde"), "label_descriptions": {"b": "bee"}}
    write_checkpoint("timm_swin", tmp_path, config=names)
    assert shiftjax.metadata(tmp_path).class_names == ("a", "bee", "c", "d", "e")


@pytest.mark.slow
def test_new_class_count_keeps_the_rest_and_the_statistics(tmp_path):
    _, saved = shiftjax.load(write_checkpoint("transformers_cvt", tmp_path))
    _, variables = shiftjax.load(tmp_path, num_classes=3)
    head = variables["params"].pop("head")["kernel"]
    assert head.shape == (16, 3)
    assert 0.01 < head.std() < 0.03
    del saved["params"]["head"]
    chex.assert_trees_all_equal(variables, saved)


def test_new_window_interpolates_the_tables(swin):
    path = "swin.encoder.layers.0.blocks.0.attention.self.relative_position_bias_table"
    rows = np.repeat(np.arange(-3, 4, dtype=np.float32), 7)[:, None]
    model, variables = shiftjax.load(swin(tensors={path: rows}), window=6)
    table = variables["params"]["stage_0"]["block_0"]["attention"]["positions"]["table"]
    # The table held the row distance, which now rises more slowly through the same zero.
    expected = np.broadcast_to(np.arange(-3, 4)[:, None] * 7 / 11, (7, 11))
    np.testing.assert_allclose(table.reshape(11, 11)[2:-2], expected, atol=1e-5)
    assert jax.eval_shape(model.apply, variables, random_images(48, 48)).shape == (2, 5)


@pytest.mark.slow
def test_new_window_keeps_the_bias_of_each_distance_in_swinv2(tmp_path):
    saved = shiftjax.load(write_checkpoint("transformers_swinv2", tmp_path))
    assert shiftjax.load(tmp_path, window=8)[0].pretrained_windows == (4, 4)
    assert shiftjax.load(tmp_path, image_size=8)[0].pretrained_windows == (4, 4)
    model, variables = shiftjax.load(tmp_path, window=3)
    expected = logits((saved[0].clone(pretrained_windows=(4, 4)), saved[1]), 12, 12)
    np.testing.assert_allclose(logits((model, variables), 12, 12), expected, atol=1e-5)
    assert not np.allclose(logits(saved, 12, 12), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "path", "rows"),
    [
        ("transformers_vit", "position_embedding", 65),
        pytest.param(
            "timm_mvitv2",
            "stage_0/block_0/attention/positions/row_table",
            31,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_new_resolution_stores_what_the_model_would_interpolate(name, path, rows, tmp_path):
    resized = shiftjax.load(write_checkpoint(name, tmp_path), image_size=64)
    assert len(traverse_util.flatten_dict(resized[1]["params"], sep="/")[path]) == rows
    expected = logits(shiftjax.load(tmp_path), 64, 64)
    assert arrays.relative_errors(logits(resized, 64, 64), expected).max() < 1e-5


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_in_shards_with_buffers(swin, dtype):
    folder = swin()
    _, expected = shiftjax.load(folder)
    tensors = {key: x.astype(dtype) for key, x in load_file(folder / "model.safetensors").items()}
    tensors["swin.encoder.layers.0.blocks.0.attention.self.relative_position_index"] = np.zeros(
        3, int
    )
    (folder / "model.safetensors").unlink()
    shards = {key: f"part-{i % 2}.safetensors" for i, key in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({key: x for key, x in tensors.items() if shards[key] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

    rounded = jax.tree.map(lambda x: np.asarray(x).astype(dtype).astype(np.float32), expected)
    chex.assert_trees_all_equal(jax.device_get(shiftjax.load(folder)[1]), rounded, strict=True)
    (folder / "part-1.safetensors").unlink()
    assert "lacks part-1.safetensors" in refusal(folder)


def test_model_saved_without_its_processor_loads_with_a_warning(swin):
    folder = swin()
    (folder / "preprocessor_config.json").unlink()
    with pytest.warns(UserWarning, match="has no preprocessor_config.json"):
        assert shiftjax.metadata(folder).preprocessing.mean == (0.485, 0.456, 0.406)


def test_processor_of_an_older_release(tmp_path):
    path = write_checkpoint("transformers_cvt", tmp_path) / "preprocessor_config.json"
    older = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224, "crop_pct": 0.875}
    path.write_text(json.dumps(older), "utf-8-sig")
    preprocessing = shiftjax.metadata(tmp_path).preprocessing
    assert (preprocessing.image_size, preprocessing.crop_fraction) == (224, 0.875)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({NORM: None}, f"missing: {NORM}"),
        ({"swin.pooler.weight": np.ones(2, np.float32)}, "unused: swin.pooler.weight"),
        ({NORM: np.ones((1, 16), np.float32)}, f"misshapen: {NORM} is (1, 16) instead of (16,)"),
        ({"classifier.weight": np.ones((16, 5), np.float32)}, "is (16, 5) instead of (5, 16)"),
        ({NORM: np.ones(16, np.int8)}, f"not floating-point: {NORM}"),
    ],
)
def test_wrong_tensor_is_named(swin, tensors, message):
    assert message in refusal(swin(tensors=tensors))


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        (
            "transformers_swin",
            {"model_type": "resnet", "architectures": ["ResNetModel"]},
            "is ResNetModel",
        ),
        (
            "transformers_swin",
            {"architectures": ["SwinForMaskedImageModeling"]},
            "is SwinForMasked",
        ),
        ("transformers_swin", {"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ("transformers_swin", {"depths": None}, "one entry for each stage"),
        ("transformers_swin", {"id2label": {"1": "a", "2": "b"}}, "number the classes from 0"),
        ("transformers_cvt", {"stride_kv": [2, 2, 1]}, "stride_kv is [2, 2, 1]"),
        ("transformers_vit", {"patch_size": [8, 4]}, "only a square"),
        ("transformers_dinov2", {"use_swiglu_ffn": True}, "SwiGLU, as in DINOv2 giant"),
        ("transformers_dinov2", {"mlp_ratio": 2}, "mlp_ratio is 2"),
        ("transformers_dinov2", {"architectures": ["Dinov2Backbone"]}, "is Dinov2Backbone"),
        ("timm_swin", {"architecture": "resnet18"}, "architecture is resnet18"),
        ("timm_swin", {"model_args": {"act_layer": "relu"}}, "model_args set act_layer"),
        ("timm_swin", {"global_pool": "max"}, "global_pool is 'max'"),
        ("timm_swin", {"pretrained_cfg": {}}, "input_size"),
    ],
)
def test_unsupported_config_is_explained(name, config, message, tmp_path):
    assert message in refusal(write_checkpoint(name, tmp_path, config=config))


@pytest.mark.parametrize(
    ("name", "length", "message"),
    [
        ("model.safetensors", -1, "model.safetensors is truncated"),
        ("model.safetensors", 100, "model.safetensors is truncated"),
        ("model.safetensors", 0, "model.safetensors is truncated"),
        ("config.json", 100, "config.json is not valid JSON"),
    ],
)
def test_truncated_file_is_named(swin, name, length, message):
    path = swin() / name
    path.write_bytes(path.read_bytes()[:length])
    assert message in refusal(path.parent)


def test_pickles_and_code_are_never_run(swin, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    folder = swin(config={"auto_map": {"AutoModelForImageClassification": "modeling.Model"}})
    (folder / "modeling.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Trap()))
    shiftjax.load(folder)
    (folder / "model.safetensors").unlink()
    assert "save them again as safetensors" in refusal(folder)
    assert "is a file" in refusal(folder / "pytorch_model.bin")
    assert not (tmp_path / "sprung").exists()
    pickle.loads((folder / "pytorch_model.bin").read_bytes())
    assert (tmp_path / "sprung").exists()
