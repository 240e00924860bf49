"""The U-shaped models: equivariance with its controls, exact rollouts, and missing values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shiftjax
from shiftjax import create_model, layers
from shiftjax.errors import UsageError
from shiftjax.layers.policy import MODULES
from shiftjax.models import unet
from tests.support import arrays

NAMES = ["a_swin_micro_unet", "a_swinv2_micro_unet"]
# The odd window keeps the merge from being aligned by the windows, and spans the last stage.
SMALL = {"width": 12, "depths": (1, 1), "num_heads": (1, 2), "window": 3}
SHIFTS = [(1, 0), (0, 1), (3, 5), (4, 4), (-7, 13), (12, 8)]
slow = pytest.mark.slow


def drawn(model, x):
    variables = arrays.random_variables(model, x)
    statistics = jax.tree.map(lambda x: 1 + 0.1 * x, variables[unet.NORMALISATION])
    return {**variables, unet.NORMALISATION: statistics}


def errors(model, x, shifts=SHIFTS):
    assert not model.policy.anchored, "the anchor would make any model pass"
    apply = functools.partial(jax.jit(arrays.with_margin(model)), drawn(model, x))
    return arrays.shift_errors(lambda x: ([(out := apply(x))[0]], out[1]), x, shifts)


@pytest.mark.parametrize(
    ("name", "options", "size"),
    arrays.first_rows_quick(
        [
            (NAMES[0], SMALL, (24, 24)),
            *((name, {}, (32, 64)) for name in NAMES),
            (NAMES[0], SMALL, (21, 30)),
            (NAMES[0], SMALL, (1, 48)),
            (NAMES[1], SMALL, (1, 50)),
        ]
    ),
    ids=str,
)
def test_modules_make_one_step_equivariant_without_the_anchor(name, options, size):
    model, shifts = create_model(name, **options, anchor=False), SHIFTS + arrays.every_shift(8, 8)
    assert errors(model, arrays.noise(4, *size, 2), shifts).max() < arrays.TOLERANCE


@pytest.mark.parametrize("module", arrays.first_quick(MODULES))
def test_control_each_module_is_needed(module):
    model = create_model(NAMES[0], **SMALL, **{module: False})
    assert errors(model, arrays.noise(4, 24, 24, 2)).min() > arrays.CLEAR_FAILURE


@slow
@pytest.mark.parametrize("layer", ["head", "expanding_0"])
def test_control_a_decoder_that_ignores_an_offset(layer, monkeypatch):
    class Forgetful(layers.PatchExpanding):
        def __call__(self, x, offset):
            return super().__call__(x, None if self.name == layer else offset)

    monkeypatch.setattr(unet, "PatchExpanding", Forgetful)
    model = create_model(NAMES[0], **SMALL, anchor=False)
    assert errors(model, arrays.noise(4, 24, 24, 2)).min() > arrays.CLEAR_FAILURE


@slow
def test_globe_moves_along_its_longitude():
    model = create_model(NAMES[0], boundary=("open", "circular"), anchor=False, out_channels=3)
    shifts = [(0, 1), (0, 6), (0, -35)]
    assert errors(model, arrays.noise(4, 73, 144, 2), shifts).max() < arrays.TOLERANCE


@slow
@pytest.mark.parametrize("name", ["a_swin_t_unet", "a_swinv2_t_unet", "swin_s_unet", "swin_b_unet"])
def test_full_size_model_returns_its_inputs_grid(name):
    model = create_model(name, boundary=("open", "circular"), out_channels=5, dtype="bfloat16")
    output, variables = jax.eval_shape(
        model.init_with_output, jax.random.key(0), jnp.zeros((1, 73, 144, 3))
    )
    assert (output.shape, output.dtype) == ((1, 73, 144, 5), jnp.float32)
    assert variables.keys() == {"params", unet.NORMALISATION}


EXACT = {"name": "swin_micro_unet", "boundary": "circular", "frame": "anchor"}


@pytest.mark.parametrize(
    ("options", "size", "is_exact"),
    arrays.first_rows_quick(
        [
            (EXACT, (16, 24), True),
            ({**EXACT, "views": 4, "dtype": "bfloat16"}, (16, 24), True),
            ({**EXACT, "views": 3, "boundary": ("open", "circular")}, (13, 30), True),
            ({**EXACT, "views": 2}, (1, 40), True),
            ({**EXACT, "frame": "phase"}, (16, 24), True),
            ({**EXACT, "frame": "subpixel"}, (16, 24), True),
            ({**EXACT, "frame": "phase", "dtype": "bfloat16", "views": 2}, (1, 41), True),
            ({**EXACT, "frame": "subpixel", "dtype": "bfloat16", "views": 2}, (13, 30), True),
            ({"name": NAMES[0]}, (19, 24), True),
            ({**EXACT, "frame": None}, (16, 24), False),
        ]
    ),
    ids=str,
)
def test_fifty_steps_move_bit_for_bit(options, size, is_exact):
    model, start = (
        create_model(**options, **SMALL, residual=True),
        np.array(arrays.noise(2, *size, 2)),
    )
    start[1, :3, 5:9] = np.nan
    variables = drawn(model, start)
    variables[unet.NORMALISATION]["output_scale"] *= 0.02  # or random weights would overflow
    run = jax.jit(lambda x: shiftjax.rollout(functools.partial(model.apply, variables), x, 50))
    shift = (5 * (model.policy.boundary[0] == "circular"), 7)
    original, moved = np.asarray(run(start)), np.asarray(run(arrays.rolled(start, shift)))
    assert (np.isnan(original) == np.isnan(start[:, None])).all()
    assert (original[0, -1] != original[0, -2]).all()
    assert (np.roll(original, shift, (2, 3)).tobytes() == moved.tobytes()) == is_exact


@slow
@pytest.mark.parametrize("name", ["swin_micro_unet", NAMES[0]])
@pytest.mark.parametrize(
    ("boundary", "size"), [("circular", (32, 32)), ("circular", (21, 30)), ("open", (21, 30))]
)
def test_output_lies_on_its_input(name, boundary, size):
    """With only the tokenizer and its transpose, a dot answers at its own place."""
    model = create_model(name, **SMALL | {"width": 256}, boundary=boundary)
    dots, places = np.zeros((3, *size, 1), np.float32), [(3, 4), (10, 17), (18, 27)]
    dots[range(3), *np.transpose(places)] = 1
    variables = jax.tree.map(jnp.zeros_like, drawn(model, dots))
    variables[unet.NORMALISATION] |= {"input_scale": jnp.ones(1), "output_scale": jnp.ones(1)}
    kernel = arrays.noise(8, 8, 1, 256)
    variables["params"]["tokenizer"]["kernel"] = kernel
    variables["params"]["head"]["kernel"] = kernel.reshape(64, 256).T
    output = np.asarray(jax.jit(model.apply)(variables, dots))[..., 0]
    assert [np.unravel_index(x.argmax(), size) for x in output] == places


@slow
def test_every_parameter_learns_beside_missing_values():
    model, x = (
        create_model(NAMES[0], **SMALL, residual=True, stencil=8),
        arrays.noise(2, 24, 24, 2).at[:, 3:9, 4].set(jnp.nan),
    )
    variables = drawn(model, x)

    def loss(params):
        frames = shiftjax.rollout(
            functools.partial(model.apply, {**variables, "params": params}), x, 2
        )
        return jnp.sum(jnp.nan_to_num(frames) ** 2)

    gradients = jax.tree.leaves(jax.jit(jax.grad(loss))(variables["params"]))
    assert all(np.isfinite(x).all() and np.any(x) for x in gradients)


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({}, (1, 16, 16, 3), r"\(batch, height, width, 2\).*along the channels.*forcing="),
        ({}, (16, 16, 2), r"\(batch, height, width, 2\).*Add a batch axis"),
        ({}, (1, 16, 16, 16, 2), r"\(batch, height, width, 2\)"),
        ({}, (1, 1, 16, 2), r"\(batch, height, width, 2\)"),
        ({"residual": True, "out_channels": 3}, (1, 16, 16, 2), "does not hold 1 frame"),
        ({"frame": "crop"}, None, "is for photos"),
        ({"patch": 3}, None, "must be even"),
        ({"stencil": -1}, None, "stencil must be"),
        ({"num_classes": 3}, None, "Unknown model option"),
    ],
)
def test_mistakes_are_named(options, shape, message):
    variables = {"params": {"tokenizer": {"kernel": jnp.zeros((8, 8, 2, 64))}}}
    with pytest.raises(UsageError, match=message):
        create_model("swin_micro_unet", **options).apply(variables, jnp.zeros(shape))


def test_signal_without_its_height_is_told_to_add_one():
    variables = {"params": {"tokenizer": {"kernel": jnp.zeros((1, 8, 2, 64))}}}
    with pytest.raises(UsageError, match=r"\(batch, 1, width, 2\).*x\[:, None\]"):
        create_model("swin_micro_unet").apply(variables, jnp.zeros((3, 16, 2)))
