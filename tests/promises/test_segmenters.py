"""UperNet's promises, its options and its training."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util

from shiftjax import create_model
from shiftjax.errors import UsageError
from tests.support import arrays, promises

NAMES = [f"a_{family}_micro_upernet" for family in ("swin", "swinv2", "cvt", "mvitv2")]
SHIFTS = [(1, 0), (0, 1), (3, 5), (-7, 13), (22, -9)]
slow = pytest.mark.slow


def segmenter(name=NAMES[0], **options):
    """Its widths change no geometry, and at their usual size would be most of the time."""
    widths = {"widths": (8, 16, 32)} if "cvt" in name else {"width": 8}
    sizes = {"num_classes": 3, "decoder_width": 8, "auxiliary_width": 8, **widths}
    return create_model(name, **sizes | options)


@pytest.mark.parametrize("name", arrays.first_quick(NAMES))
@pytest.mark.parametrize("size", arrays.first_quick([(48, 64), (180, 240)]), ids=str)
def test_logits_move_with_the_image_without_the_anchor(name, size):
    shifts = SHIFTS + (arrays.every_shift(16, 16) if size == (48, 64) else [])
    errors = promises.mask_errors(segmenter(name, anchor=False), arrays.noise(4, *size, 3), shifts)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.parametrize("name", arrays.first_quick(NAMES))
@pytest.mark.parametrize(
    ("size", "dtype"), [((37, 48), "float32"), pytest.param((32, 48), "bfloat16", marks=slow)]
)
def test_logits_keep_every_bit_with_the_anchor(name, size, dtype):
    images = promises.awkward_images(*size)
    assert promises.masks_move_bit_for_bit(segmenter(name, dtype=dtype), images, SHIFTS).all()


@slow
def test_control_the_baseline_keeps_no_bits():
    model, images = segmenter("swin_micro_upernet"), np.asarray(arrays.noise(2, 32, 48, 1))
    assert not promises.masks_move_bit_for_bit(model, images, SHIFTS).any()


@pytest.mark.parametrize("factor", arrays.first_quick([2, 4, 8]))
def test_control_a_decoder_that_ignores_the_offsets(factor, monkeypatch):
    # At other sizes every shift is centred onto one canvas, where only alignment shows this fault.
    promises.ignore_offsets(monkeypatch, factor)
    errors = promises.mask_errors(segmenter(anchor=False), arrays.noise(4, 48, 64, 3), SHIFTS)
    assert errors.min() > arrays.CLEAR_FAILURE


@slow
def test_panorama_moves_along_its_circular_axis():
    model = segmenter(boundary=("open", "circular"), anchor=False)
    errors = promises.mask_errors(model, arrays.noise(4, 37, 64, 3), [(0, 1), (0, 7), (0, -26)])
    assert errors.max() < arrays.TOLERANCE


@slow
def test_published_parameter_count_less_the_norm_that_is_never_applied():
    def count(name):
        shapes = jax.eval_shape(
            create_model(name).init, jax.random.key(0), jnp.ones((1, 32, 32, 3))
        )
        return sum(x.size for x in jax.tree.leaves(shapes["params"]))

    assert count("swin_t_upernet") == count("a_swin_t_upernet") == 59_943_398 - 1536


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", arrays.first_quick(["swin_micro_upernet", *NAMES, "vit_b16_upernet"], 2)
)
@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_both_heads_label_every_pixel(name, boundary):
    sizes = {"width": 8, "depths": (3,), "num_heads": (1,)} if "vit_b" in name else {}
    model = segmenter(name, boundary=boundary, dtype="bfloat16", **sizes)
    run = functools.partial(model.init_with_output, auxiliary=True)
    heads, _ = jax.eval_shape(run, jax.random.key(0), jnp.ones((2, 17, 50, 3)))
    assert [(x.shape, x.dtype) for x in heads] == [((2, 17, 50, 3), jnp.bfloat16)] * 2


@slow
def test_every_parameter_gets_a_gradient_and_a_nan_stays_in_its_example():
    model, images = segmenter(), arrays.noise(2, 32, 48, 1)
    variables = arrays.random_variables(model, images)

    def loss(params):
        return jnp.sum(
            jnp.array(model.apply(variables | {"params": params}, images, auxiliary=True)) ** 2
        )

    gradients = traverse_util.flatten_dict(jax.jit(jax.grad(loss))(variables["params"]))
    assert [path for path, x in gradients.items() if not jnp.abs(x).max() > 1e-6] == []
    apply = functools.partial(jax.jit(model.apply), variables)
    np.testing.assert_array_equal(apply(images.at[0, 3, 4].set(jnp.nan))[1], apply(images)[1])


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 2])
def test_only_statistics_of_a_lone_example_stay_as_they_were(batch):
    model = segmenter(width=8, depths=(1, 1), num_heads=(1, 1), bins=(1, 2))
    images = arrays.noise(batch, 8, 8, 1)  # the last map is one token
    variables = arrays.random_variables(model, images)
    apply = functools.partial(model.apply, train=True, auxiliary=True, mutable="batch_stats")
    before, after = (
        traverse_util.flatten_dict(x["batch_stats"], sep="/")
        for x in (variables, jax.jit(apply)(variables, images)[1])
    )
    kept = {path.split("/norm")[0] for path in before if (before[path] == after[path]).all()}
    assert kept == ({"pooling/bins_0", "pooling/bins_1", "pooling/fusion"} if batch == 1 else set())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": None}, "A segmenter's num_classes"),
        ({"whole_windows": 3}, "whole_windows must be"),
        ({"bins": 3}, "one entry for each size"),
        ({"decoder_widht": 3}, "Did you mean 'decoder_width'"),
    ],
)
def test_bad_option_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        segmenter(**options)
