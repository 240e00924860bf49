"""The feature pyramid, and where its tokens lie in the image."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import create_model
from tests.support import arrays


@pytest.mark.parametrize(
    ("boundary", "height"),
    arrays.first_rows_quick([("circular", 33), ("circular", 32), ("open", 32), ("circular", 36)]),
)
def test_levels_say_which_pixels_their_tokens_came_from(boundary, height):
    """With windows of one token, a row of tokens depends on just the pixel rows that it names."""
    options = {"patch": 2, "width": 8, "depths": (1, 1, 1), "num_heads": (1, 1, 1), "window": 1}
    model = create_model("a_swin_micro", boundary=boundary, low_pass=False, **options)
    images = arrays.noise(8, height, 16, 1)
    variables = arrays.random_variables(model, images)

    def token_rows(images):
        levels = model.apply(variables, images, method="features")
        return [jnp.sum(level.tokens**2, axis=(0, 2, 3)) for level in levels], levels

    jacobians, levels = jax.jit(jax.jacrev(token_rows, has_aux=True))(images)
    assert [level.stride for level in levels] == [2, 4, 8]
    for jacobian, level in zip(jacobians, levels, strict=True):
        seen = np.asarray(jacobian).any(axis=(3, 4))  # token row, example, pixel row
        starts = np.asarray(level.offset)[:, 0] + level.stride * np.arange(len(seen))[:, None]
        named = (np.arange(height) - starts[..., None]) % height < level.stride
        # The outer tokens may reach over a border or a cut.
        np.testing.assert_array_equal(seen[1:-2], named[1:-2])
        if boundary == "circular":
            assert not (seen & ~named).any()
            assert seen.any(axis=0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", arrays.first_quick(["a_swin_micro", "a_swinv2_micro", "a_cvt_micro", "a_mvitv2_micro"])
)
def test_features_of_every_block_include_those_of_every_stage(name):
    model, images = create_model(name), arrays.noise(2, 32, 48, 1)

    def both(model, images):
        return model.features(images), model.features(images, every_block=True)

    variables = arrays.random_variables(model, images)
    stages, blocks = jax.jit(functools.partial(model.apply, method=both))(variables, images)
    assert [x.tokens.shape[1:] for x in stages] == [(8, 12, 32), (4, 6, 64), (2, 3, 128)]
    assert [x.stride for x in blocks] == np.repeat([4, 8, 16], model.depths).tolist()
    chex.assert_trees_all_close(stages, tuple(blocks[i - 1] for i in np.cumsum(model.depths)))
    assert len({float(x.tokens.sum()) for x in blocks}) == len(blocks)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a_cvt_micro", "a_mvitv2_micro"])
@pytest.mark.parametrize("boundary", ["circular", "open"])
def test_overlapping_tokens_are_centred_where_their_level_says(name, boundary):
    """With attention silenced, a token sees as many pixels before its start as after."""
    sizes = {"widths": (8, 16)} if "cvt" in name else {"width": 8}
    model = create_model(name, boundary=boundary, patch=2, depths=(1, 1), num_heads=(1, 1), **sizes)
    images = arrays.noise(8, 32, 8, 1)
    variables = jax.tree.map_with_path(
        lambda path, x: 0 * x if "'output'" in str(path) else x,
        arrays.random_variables(model, images),
    )

    def fourth_row(images):
        level = model.apply(variables, images, method="features")[1]
        return jnp.sum(level.tokens[:, 3] ** 2), level

    gradient, level = jax.jit(jax.grad(fourth_row, has_aux=True))(images)
    starts = np.asarray(level.offset)[:, 0] + 3 * level.stride
    assert len(set(starts)) > 1
    distances = (np.arange(32) - starts[:, None] + 16) % 32 - 16
    np.testing.assert_array_equal(np.asarray(gradient).any(axis=(2, 3)), np.abs(distances) <= 5)
