"""The promises at the published sizes."""

import functools
import itertools

import jax
import numpy as np
import pytest

from shiftjax import create_model
from tests.support import arrays, promises

pytestmark = [pytest.mark.slow, pytest.mark.full_size]

SHIFTS = [(1, 0), (0, 3), (37, -110)]
SIDES = {"a_swin_t": 224, "a_swinv2_t": 256, "a_cvt_13": 224, "a_mvitv2_t": 224}
# These save a third of the compilation. The proofs of every offset and bit use XLA as it is.
QUICKER = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # later releases refuse the option
    QUICKER["xla_cpu_use_fusion_emitters"] = False
quick_jit = functools.partial(jax.jit, compiler_options=QUICKER)


def test_every_offset_without_the_anchor():
    model = create_model("a_swin_t", anchor=False)
    # Every offset of the total stride, moved on by whole strides to meet every window offset too.
    shifts = np.array(arrays.every_shift(32, 32))
    shifts += 32 * (shifts[:, ::-1] % 7)
    assert all(len(set(along_axis)) == 224 for along_axis in shifts.T)
    errors = promises.unanchored_errors(model, arrays.noise(1, 224, 224, 3), shifts)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.parametrize("name", ["a_swinv2_t", "a_cvt_13", "a_mvitv2_t"])
def test_every_offset_of_each_axis_without_the_anchor(name):
    period = 128 if name == "a_swinv2_t" else 32  # that of the coarsest grid
    shifts = [(k, (13 * k + 5) % period) for k in range(period)]
    images = arrays.noise(1 if period > 32 else 4, SIDES[name], SIDES[name], 3)
    errors = promises.unanchored_errors(create_model(name, anchor=False), images, shifts)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.parametrize(
    ("name", "size"),
    [
        *itertools.product(SIDES, [(160, 288), (112, 225)]),
        ("a_swin_t", (112, 112)),
        ("a_swin_t", (192, 640)),
        ("a_swin_t", (512, 512)),
        ("a_swin_t", (225, 225)),
        ("a_swin_s", (224, 224)),
        ("a_swin_b", (224, 224)),
    ],
)
def test_other_sizes_without_the_anchor(name, size):
    model = create_model(name, anchor=False)
    errors = promises.unanchored_errors(model, arrays.noise(8, *size, 3), SHIFTS, quick_jit)
    assert errors.max() < arrays.TOLERANCE


def test_l2_without_the_anchor():
    """After the filter most ℓ2 margins are below rounding, so no example is excused by its own."""
    model, images = (
        create_model("a_swin_t", anchor=False, criterion="l2"),
        arrays.scenes(16, 224, 224),
    )
    apply = functools.partial(jax.jit(model.apply), arrays.random_variables(model, images))
    errors = arrays.shift_errors(lambda x: ([apply(x)], np.full(len(x), np.inf)), images, SHIFTS)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.parametrize("name", SIDES)
@pytest.mark.parametrize(
    ("size", "dtype"), [(None, "float32"), (None, "bfloat16"), ((112, 225), "float32")]
)
def test_bit_identical_with_the_anchor(name, size, dtype):
    images = promises.awkward_images(*size or [SIDES[name]] * 2)
    assert promises.bit_identical(create_model(name, dtype=dtype), images, SHIFTS).all()


@pytest.mark.parametrize(("name", "module"), promises.each_module_of(SIDES))
def test_control_with_one_module_off(name, module):
    model, images = create_model(name, **{module: False}), arrays.scenes(4, *[SIDES[name]] * 2)
    # Deep in a random model, smooth scenes win narrowly. They must fail all the same.
    errors = promises.unanchored_errors(model, images, SHIFTS, quick_jit, rounding=1e-6)
    assert errors.min() > arrays.CLEAR_FAILURE


@pytest.mark.parametrize("name", SIDES)
def test_control_the_baseline_is_not_invariant(name):
    model, images = create_model(name.removeprefix("a_")), arrays.scenes(4, *[SIDES[name]] * 2)
    errors = promises.unanchored_errors(model, images, SHIFTS, quick_jit, levels=False)
    assert errors.min() > arrays.CLEAR_FAILURE


@pytest.mark.parametrize("name", ["swin_t", *SIDES])
def test_every_parameter_gets_a_gradient(name):
    once = functools.partial(
        jax.jit, compiler_options=QUICKER | {"xla_backend_optimization_level": 0}
    )
    assert promises.without_gradient(create_model(name), arrays.noise(1, 224, 224, 3), once) == []


@pytest.mark.parametrize("name", SIDES)
@pytest.mark.parametrize("size", [(512, 512), (180, 240)], ids=str)
def test_segmenter_without_the_anchor(name, size):
    # The decoder's width changes no geometry, and at 512² it would be most of the time.
    width = 512 if name == "a_swin_t" else 32
    model = create_model(f"{name}_upernet", num_classes=4, decoder_width=width, anchor=False)
    images = arrays.noise(1 if size == (512, 512) else 4, *size, 3)
    # Large maps have narrow wins, and these are held to the promise too.
    errors = promises.mask_errors(model, images, SHIFTS, quick_jit, rounding=1e-6)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.parametrize("name", SIDES)
@pytest.mark.parametrize(
    ("size", "dtype"), [((512, 512), "float32"), ((180, 240), "bfloat16")], ids=str
)
def test_segmenter_keeps_every_bit_with_the_anchor(name, size, dtype):
    model = create_model(f"{name}_upernet", num_classes=4, decoder_width=32, dtype=dtype)
    images = promises.awkward_images(*size)[[10] if size == (512, 512) else [5, 7, 9, 10, 12]]
    assert promises.masks_move_bit_for_bit(model, images, SHIFTS).all()


@pytest.mark.parametrize("size", [(512, 512), (192, 256)], ids=str)
def test_control_a_decoder_that_ignores_the_offsets(size, monkeypatch):
    promises.ignore_offsets(monkeypatch, 2)
    model = create_model("a_swin_t_upernet", num_classes=4, decoder_width=32, anchor=False)
    errors = promises.mask_errors(
        model, arrays.noise(1, *size, 3), SHIFTS, quick_jit, rounding=1e-6
    )
    assert errors.min() > arrays.CLEAR_FAILURE
