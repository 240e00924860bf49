"""Exports that run without shiftjax."""

import json

import jax
import numpy as np
import pytest

import shiftjax
from tests.support import arrays
from tests.support.checkpoints import write_checkpoint

EXACT = {"adaptive": True, "boundary": "circular"}


@pytest.mark.parametrize(
    ("name", "options"),
    arrays.first_rows_quick(
        [
            ("transformers_swin", EXACT),
            ("transformers_swin", {"frame": "seam", "views": 2}),
            ("transformers_cvt", EXACT),
            ("transformers_upernet", EXACT),
            ("transformers_vit", {"frame": "crop"}),
        ]
    ),
)
def test_function_takes_any_batch_and_keeps_its_promise(name, options, tmp_path, shell):
    source, folder = write_checkpoint(name, tmp_path / "source"), tmp_path / "function"
    shell(
        "export", source, folder, "--format=jax", *(f"--model.{k}={x}" for k, x in options.items())
    )
    function = jax.export.deserialize((folder / "model.jax").read_bytes()).call
    metadata = shiftjax.metadata(source, **options)
    assert json.loads((folder / "metadata.json").read_text())["metadata"]["class_names"] == list(
        metadata.class_names
    )

    images, (model, variables) = (
        arrays.noise(3, *metadata.preprocessing.shape),
        shiftjax.load(source, **options),
    )
    logits = function(images)
    np.testing.assert_allclose(logits, jax.jit(model.apply)(variables, images), atol=1e-4)
    assert jax.eval_shape(function, images[:1]).shape == logits[:1].shape
    expected = np.roll(logits, 5, axis=1) if logits.ndim == 4 else logits
    is_exact = np.array_equal(function(np.roll(images, 5, axis=1)), expected)
    assert is_exact == (options.get("frame") != "crop")
