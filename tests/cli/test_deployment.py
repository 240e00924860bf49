"""Exports that run without shiftjax."""

import importlib.util
import json
import sys

import jax
import numpy as np
import pytest

import shiftjax
from shiftjax import testing
from shiftjax.cli import main
from shiftjax.training.experiment import create_experiment
from shiftjax.weights.deployment import onnx
from shiftjax.weights.description import Saved
from shiftjax.weights.exports import write_export
from tests.promises.test_unets import drawn
from tests.support import arrays
from tests.support.checkpoints import write_checkpoint
from tests.support.fields import config_for

# It needs older libraries than the lock file's, so .ci/onnx gives it an environment of its own.
needs_converter = pytest.mark.skipif(
    not importlib.util.find_spec("jax2onnx"), reason="needs the extra `onnx`"
)
EXACT = {"adaptive": True, "boundary": "circular"}
# A short axis is slid by a matrix, and a long one by the FFT.
SUBPIXEL = {"frame": ("subpixel", "seam"), "image_size": (32, 272)}
CASES = [
    ("transformers_swin", EXACT),
    ("transformers_swin", {"frame": "seam", "views": 2}),
    ("transformers_cvt", EXACT),
    ("transformers_upernet", EXACT),
    ("transformers_vit", {"frame": "crop"}),
    ("transformers_upernet", {"frame": "crop"}),
    ("transformers_upernet", {"frame": "seam"}),
]


def exported(name, options, kind, tmp_path, shell):
    source, folder = write_checkpoint(name, tmp_path / "source"), tmp_path / "served"
    flags = (f"--model.{key}={x}" for key, x in options.items())
    shell("export", source, folder, f"--format={kind}", *flags)
    names = json.loads((folder / "metadata.json").read_text())["metadata"]["class_names"]
    assert names == list(shiftjax.metadata(source, **options).class_names)
    return source, folder


def check_outputs_and_promise(function, source, options):
    shape = shiftjax.metadata(source, **options).preprocessing.shape
    # Noise has hardly a phase, so its slide would depend on rounding.
    images = arrays.scenes(3, *shape[:2]) if options == SUBPIXEL else arrays.noise(3, *shape)
    (model, variables), logits = shiftjax.load(source, **options), function(images)
    np.testing.assert_allclose(logits, jax.jit(model.apply)(variables, images), atol=1e-4)
    expected = np.roll(logits, 5, axis=1) if logits.ndim == 4 else logits
    is_exact = np.array_equal(function(np.roll(images, 5, axis=1)), expected)
    assert is_exact == (options.get("frame") != "crop")
    return images, logits


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), arrays.first_rows_quick(CASES))
def test_function_takes_any_batch_and_keeps_its_promise(name, options, tmp_path, shell):
    source, folder = exported(name, options, "jax", tmp_path, shell)
    function = jax.export.deserialize((folder / "model.jax").read_bytes()).call
    images, logits = check_outputs_and_promise(function, source, options)
    assert jax.eval_shape(function, images[:1]).shape == logits[:1].shape


@pytest.mark.slow
@needs_converter
@pytest.mark.parametrize(
    ("name", "options"),
    [*CASES[:-1], ("timm_mvitv2", EXACT), ("transformers_vit", SUBPIXEL)],
)
def test_onnx_graph_keeps_its_promise(name, options, tmp_path, shell):
    import onnxruntime

    source, folder = exported(name, options, "onnx", tmp_path, shell)
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    def function(images):
        return np.concatenate(
            [session.run(None, {"inputs": x})[0] for x in np.asarray(images)[:, None]]
        )

    images, _ = check_outputs_and_promise(function, source, options)
    if options == SUBPIXEL:
        testing.assert_shift_invariant(function, images, shifts=[(0.5, -2.3)], rtol=1e-3)
    elif name == "transformers_vit":  # the crop frame's promise is for a real shift
        rows, columns, channels = session.get_inputs()[0].shape[1:]
        scenes = arrays.noise(16, rows + 1, columns + 1, channels)
        first, second = scenes[:, :-1, :-1], scenes[:, 1:, 1:]
        size = shiftjax.metadata(source, **options).preprocessing.image_size
        corners = [shiftjax.ops.select_crop(x, size).offset for x in (first, second)]
        same_crop = np.all(corners[0] == corners[1] + 1, axis=1)
        assert same_crop.any()
        assert np.array_equal((function(first) == function(second)).all(axis=1), same_crop)


@pytest.mark.slow
@needs_converter
@pytest.mark.parametrize("name", ["swin_micro_unet", "a_swin_micro_unet"])
def test_onnx_graph_of_a_volume_keeps_every_bit(name, tmp_path, shell):
    import onnxruntime

    np.save(path := tmp_path / "x.npy", fields := np.asarray(arrays.noise(6, 3, 16, 6, 24, 2)))
    boundary = ("circular", "open", "circular")
    config = config_for(path, data__boundary=boundary, model__window=2, model__name=name)
    description = create_experiment(config).description
    variables = drawn(description.model, starts := fields[:1, 0])
    write_export(tmp_path / "source", Saved(description, lambda: variables))
    shell("export", tmp_path / "source", tmp_path / "served", "--format=onnx")
    session = onnxruntime.InferenceSession(tmp_path / "served/model.onnx")

    def function(x):
        return session.run(None, {"inputs": np.asarray(x)})[0]

    expected = jax.jit(description.model.apply)(variables, starts)
    assert arrays.relative_errors(function(starts), expected).max() < 1e-4
    testing.assert_shift_equivariant(function, starts, boundary=boundary, rtol=0)


@needs_converter
def test_onnx_graph_that_computes_something_else_is_not_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(onnx, "rewritten", lambda *_: lambda x: x.sum(axis=(1, 2))[:, :1])
    source = write_checkpoint("transformers_vit", tmp_path / "source")
    assert main(["export", str(source), str(tmp_path / "served"), "--format=onnx"]) == 2
    assert "differ from JAX's" in capsys.readouterr().err
    assert not (tmp_path / "served").exists()


def test_onnx_without_the_converter_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    source = write_checkpoint("transformers_vit", tmp_path / "source")
    assert main(["export", str(source), str(tmp_path / "served"), "--format=onnx"]) == 2
    assert 'pip install ".[onnx]"' in capsys.readouterr().err
