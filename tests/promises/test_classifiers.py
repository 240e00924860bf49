"""The promises for the micro models, and controls that break them."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import create_model
from shiftjax.layers import smallest_margin
from tests.support import arrays, promises
from tests.support.arrays import both_variants

# An even window that is not rolled back would align the next merge and hide its absence. At 12×12
# the maps are 6×6 and 3×3, so one stage has several windows and one has a single window.
ODD_WINDOW = {"width": 8, "depths": (2, 2), "window": 3}
SMALL = {
    "a_swin_micro": ODD_WINDOW,
    "a_swinv2_micro": ODD_WINDOW,
    "a_cvt_micro": {"widths": (8, 16), "depths": (1, 1)},
    "a_mvitv2_micro": {"width": 8, "depths": (1, 2), "image_size": 12},
}
MODELS = list(SMALL)
SOME_SHIFTS = [(0, 1), (1, 0), (3, 2), (-5, 7), (16, 16), (13, -22)]
EVERY_SHIFT = arrays.every_shift(12, 12)
# A control that fails under these fails under all. They meet every offset of each axis.
CONTROL_SHIFTS = [(k, (5 * k + 1) % 12) for k in range(12)]

create = functools.partial(create_model, num_classes=10)
each_model = pytest.mark.parametrize("name", arrays.first_quick(MODELS))


def small_model_errors(name, variant=jax.jit, shifts=EVERY_SHIFT, **options):
    model = create(name, anchor=False, patch=2, num_heads=(1, 2), **SMALL[name], **options)
    images = arrays.noise(16, 12, 12, 3)
    at_once = 12 if variant is jax.jit else 24  # an eager call costs much the same at any size
    return promises.unanchored_errors(model, images, shifts, variant, shifts_per_call=at_once)


@each_model
@pytest.mark.parametrize("dtype", arrays.first_quick(["float32", "bfloat16"]))
@both_variants
def test_bit_identical_with_the_anchor(name, dtype, variant):
    shifts = [*SOME_SHIFTS, *((k, 5 * k + 1) for k in range(0, 32, 3))]
    model, images = create(name, dtype=dtype), promises.awkward_images(32, 32)
    assert promises.bit_identical(model, images, shifts, variant).all()


@each_model
def test_control_without_the_anchor_bits_differ(name):
    model, images = create(name, anchor=False), promises.awkward_images(32, 32)
    assert not promises.bit_identical(model, images, SOME_SHIFTS).all()


@pytest.mark.slow
@each_model
def test_every_offset_without_the_anchor(name):
    model, images = create(name, anchor=False), arrays.noise(16, 32, 32, 1)
    shifts = arrays.every_shift(model.stride, model.stride)
    assert promises.unanchored_errors(model, images, shifts).max() < arrays.TOLERANCE


@each_model
@pytest.mark.parametrize("criterion", arrays.first_quick(["peak", "l2"]))
@both_variants
def test_every_shift_of_a_small_model(name, criterion, variant):
    assert small_model_errors(name, variant, criterion=criterion).max() < arrays.TOLERANCE


@pytest.mark.parametrize(
    ("name", "module"),
    [
        pytest.param(name, x, marks=[] if name == MODELS[0] else pytest.mark.slow)
        for name, x in promises.each_module_of(MODELS)
    ],
)
@both_variants
def test_control_with_one_module_off(name, module, variant):
    errors = small_model_errors(name, variant, CONTROL_SHIFTS, **{module: False})
    assert errors.min() > arrays.CLEAR_FAILURE


@each_model
@pytest.mark.parametrize("boundary", ["open", "circular"])
def test_control_the_baseline_is_not_invariant(name, boundary):
    model, images = create(name.removeprefix("a_"), boundary=boundary), arrays.noise(16, 32, 32, 1)
    errors = promises.unanchored_errors(model, images, SOME_SHIFTS, levels=False)
    assert errors.min() > arrays.CLEAR_FAILURE


@pytest.mark.slow
@each_model
@both_variants
def test_anchor_changes_only_rounding(name, variant):
    images = arrays.noise(16, 32, 32, 1)
    anchored, bare = create(name), create(name, anchor=False)
    variables = arrays.random_variables(bare, images)
    expected, state = promises.shared_apply(bare, variant, mutable="intermediates")(
        variables, images
    )
    actual = promises.shared_apply(anchored, variant)(variables, images)
    errors = arrays.relative_errors(actual, expected)
    assert errors[arrays.decided(variant(smallest_margin)(state))].max() < arrays.TOLERANCE


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("anchor", [True, False])
@both_variants
def test_other_examples_change_nothing(name, anchor, variant):
    model, images = create(name, anchor=anchor), arrays.noise(16, 32, 32, 1)
    variables = arrays.random_variables(model, images)
    apply = promises.shared_apply(model, variant, mutable="intermediates")

    others = np.array(100 * arrays.noise(8, 32, 32, 1, seed=1))
    others[0, 3, 4], others[1] = np.nan, np.inf
    before = apply(variables, images)
    after = apply(variables, jnp.concatenate([images[:8], others]))

    chex.assert_trees_all_equal(*jax.tree.map(lambda x: np.asarray(x)[:8], (before, after)))
    assert np.isnan(after[0]).any(axis=1).nonzero()[0].tolist() == [8, 9]
    # Had the batch shared one choice, this test could pass by luck.
    offsets = [x for x in jax.tree.leaves(before[1]) if x.dtype == jnp.int32]
    assert offsets
    for offset in offsets:
        assert len(np.unique(offset, axis=0)) > 1


@pytest.mark.slow
@each_model
def test_bit_identical_on_fashion_mnist(name):
    images = arrays.fashion_images(256)
    assert promises.bit_identical(create(name), images, SOME_SHIFTS).all()


@each_model
@pytest.mark.parametrize("size", arrays.first_quick([(33, 45), (48, 80)]))
def test_bit_identical_at_sizes_that_do_not_divide(name, size):
    images = promises.awkward_images(*size)
    assert promises.bit_identical(create(name), images, SOME_SHIFTS).all()


@pytest.mark.slow
@each_model
def test_panorama_is_bit_identical_along_its_circular_axis_only(name):
    model = create(name, boundary=("open", "circular"))
    images = promises.awkward_images(35, 48)
    assert promises.bit_identical(model, images, arrays.every_shift(1, 48)).all()
    assert promises.bit_identical(model, images, [(1, 0)]).mean() < 0.5


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("size", [(33, 48), (48, 80)])
def test_equivariant_at_sizes_that_do_not_divide(name, size):
    model, images = create(name, anchor=False), arrays.noise(16, *size, 2)
    errors = promises.unanchored_errors(model, images, SOME_SHIFTS)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.slow
@each_model
@pytest.mark.parametrize("criterion", arrays.first_quick(["peak", "l2"]))
def test_margin_covers_most_real_images_and_keeps_its_word(name, criterion):
    model = create(name, anchor=False, criterion=criterion)
    images = arrays.fashion_images(256)
    # ℓ2 scores lie close together, so this holds far narrower wins to the promise too.
    options = {"levels": False, "rounding": 1e-6}
    errors = promises.unanchored_errors(model, images, SOME_SHIFTS[:4], **options)
    assert errors.max() < arrays.TOLERANCE
