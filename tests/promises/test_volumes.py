"""The promises for signals and volumes, on one device and split over two."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shiftjax
from shiftjax import create_model, testing
from shiftjax.errors import UsageError
from shiftjax.layers.policy import MODULES
from tests.promises.test_unets import SMALL, drawn
from tests.support import arrays

CHANNEL = ("circular", "open", "circular")
slow = pytest.mark.slow


def function_of(model, x):
    return functools.partial(jax.jit(model.apply), drawn(model, x))


@slow
@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("a_swin_micro_unet", {}, (24, 24, 24)),
        ("a_swin_micro_unet", {"stencil": 8}, (24, 24, 24)),
        ("a_swinv2_micro_unet", {"boundary": CHANNEL, "depths": (2, 1)}, (24, 18, 21)),
        ("a_swin_micro_unet", {}, (48,)),
    ],
    ids=str,
)
def test_modules_are_equivariant_along_every_circular_axis(name, options, size):
    model, x = create_model(name, **SMALL | options, anchor=False), arrays.noise(2, *size, 2)
    testing.assert_shift_equivariant(function_of(model, x), x, boundary=model.policy.boundary)


@slow
@pytest.mark.parametrize("module", MODULES)
def test_control_each_module_is_needed_along_the_depth(module):
    model = create_model("a_swin_micro_unet", **SMALL, **{module: False})
    x, shifts = arrays.noise(2, 24, 8, 8, 2), [(n, 0, 0) for n in (1, 4, 8, 12)]
    with pytest.raises(AssertionError, match="Not shift-equivariant"):
        testing.assert_shift_equivariant(
            function_of(model, x), x, shifts=shifts, rtol=arrays.CLEAR_FAILURE
        )


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"name": "a_swin_micro_unet", "dtype": "bfloat16", "stencil": 8},
        {
            "name": "swin_micro_unet",
            "boundary": CHANNEL,
            "frame": "phase",
            "views": 3,
            "stencil": 8,
        },
        {"name": "swin_micro_unet", "boundary": "circular", "frame": "subpixel"},
    ],
    ids=str,
)
def test_anchor_and_frames_keep_every_bit_at_any_size(options):
    model, x = create_model(**options, **SMALL), np.array(arrays.noise(2, 11, 8, 13, 2))
    x[1] = x[1] > 0  # which ties
    testing.assert_shift_equivariant(
        function_of(model, x), x, boundary=model.policy.boundary, rtol=0
    )


@pytest.mark.parametrize("size", arrays.first_quick([(8,), (4, 6, 8)]), ids=str)
def test_frame_puts_every_kind_of_output_back(size):
    def outputs(x):
        place = jnp.unravel_index(x.reshape(len(x), -1).argmax(1), size)
        return jnp.cumsum(x, 1), jnp.stack(place, 1), x[:, *[slice(None, None, 2)] * len(size)]

    x, kinds = arrays.noise(2, *size, 1), ("map", "points", "tokens")
    framed = jax.jit(shiftjax.framed(outputs, "anchor", views=2, output=kinds))
    testing.assert_shift_equivariant(lambda x: framed(x)[::2], x, rtol=0)
    assert framed(x)[1].tolist() == [list(np.unravel_index(y.argmax(), size)) for y in np.array(x)]
    with pytest.raises(AssertionError, match="Not shift-equivariant"):
        testing.assert_shift_equivariant(lambda x: np.cumsum(np.array(x), 1), x)


def test_output_as_long_as_its_signal_must_be_named():
    x = jnp.zeros((2, 16, 1))
    with pytest.raises(UsageError, match="as long as its signal"):
        jax.eval_shape(shiftjax.framed(lambda x: x[..., 0], "anchor"), x)


@slow
def test_signal_is_a_map_of_height_one():
    options = SMALL | {"boundary": "open", "window": 4, "stencil": 8}
    model, x = create_model("swin_micro_unet", **options), arrays.noise(2, 50, 2)
    flat = create_model("swin_micro_unet", **options | {"window": (1, 4)})
    variables, shapes = drawn(model, x), jax.eval_shape(flat.init, jax.random.key(0), x[:, None])
    same = jax.tree.map(lambda x, y: np.reshape(x, y.shape), variables, shapes)
    expected = jax.jit(flat.apply)(same, x[:, None])[:, 0]
    np.testing.assert_allclose(jax.jit(model.apply)(variables, x), expected, atol=1e-4)


@pytest.mark.usefixtures("unchecked_annotations")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cvt_micro", {}),
        ("a_mvitv2_micro", {}),
        ("vit_b16", {}),
        ("dinov2_s14", {}),
        ("swin_micro_upernet", {}),
        ("swin_micro", {"frame": "crop"}),
        ("swin_micro", {"frame": "seam"}),
    ],
)
def test_other_families_and_frames_refuse_a_volume(name, options):
    with pytest.raises(UsageError, match="Signals and volumes are for Swin"):
        jax.eval_shape(
            create_model(name, **options).init, jax.random.key(0), np.zeros((1, 32, 32, 32, 1))
        )


def check_split_over_two_devices():
    from shiftjax.distributed.mesh import Layout

    layout, x = Layout(spatial=2, rank=3), np.array(arrays.noise(2, 64, 21, 32, 2))
    model = create_model("a_swin_micro_unet", **SMALL | {"window": 4, "stencil": 32})
    variables = drawn(model, x)
    whole = jax.jit(model.apply).lower(variables, x).compile()
    shared = jax.device_put(variables, layout.replicated)
    split = jax.jit(model.apply).lower(shared, layout.place(x)).compile()

    output = split(shared, layout.place(x))
    assert output.addressable_data(0).shape[1] == 32
    assert arrays.relative_errors(output, whole(variables, x)).max() < arrays.TOLERANCE
    testing.assert_shift_equivariant(lambda x: split(shared, layout.place(np.array(x))), x, rtol=0)
    each, one = (x.memory_analysis().temp_size_in_bytes for x in (split, whole))
    assert each < 0.7 * one, (each, one)


@slow
def test_split_volume_keeps_every_bit_in_less_memory():
    script = f"import {__name__} as tests; tests.check_split_over_two_devices()"
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
