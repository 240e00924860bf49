"""A mask can move with its image and still lie a constant distance from it. These must not."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax import create_model, ops
from shiftjax.models import mvitv2
from tests.support import arrays, promises

DIVIDING, OTHER = (192, 224), (180, 240)
pytestmark = pytest.mark.slow


def averaging(path, leaf):
    """Makes every layer a symmetric average, and silences the branches that cannot be one."""
    name = jax.tree_util.keystr(path, simple=True, separator="/")
    if name.endswith("kernel") and not any(x in name for x in ("/output/", "mlp/", "/bins_")):
        return jnp.full(leaf.shape, leaf.shape[-1] / leaf.size)
    return jnp.full(leaf.shape, float(name.endswith(("/scale", "/var"))))


def without_layer_norms(call, arguments, keywords, context):
    return (
        arguments[0] if isinstance(context.module, nn.LayerNorm) else call(*arguments, **keywords)
    )


@pytest.fixture(autouse=True)
def average_for_maximum(monkeypatch):
    def average(x, stride, offset, boundary):
        box = jnp.full((3, 3, x.shape[-1]), 1 / 9)
        return ops.convolve(x, box, stride, offset, padding=1, boundary=boundary)

    monkeypatch.setattr(mvitv2, "max_pool", average)


def aligned_share(name, size, displace=lambda x: x, **options):
    """The least share of pixels, over examples, heads and axes, that are centred on themselves.

    Each logit is a weighted sum of pixels. Noise chooses the offsets, and the derivative along a
    ramp of coordinates gives the centre of the weights. Near a border or a cut that is off.
    """
    sizes = {"widths": (4, 4, 4)} if "cvt" in name else {"width": 4}
    model = create_model(
        name,
        num_classes=1,
        depths=(1, 1, 1),
        num_heads=(1, 1, 1),
        decoder_width=4,
        auxiliary_width=4,
        **sizes,
        **options,
    )
    images = 5 + arrays.noise(3, *size, 1)  # positive, so that every ReLU is open
    variables = jax.tree.map_with_path(
        averaging, jax.eval_shape(model.init, jax.random.key(0), images)
    )

    def logits(images):
        with nn.intercept_methods(without_layer_norms):
            return jnp.array([displace(x) for x in model.apply(variables, images, auxiliary=True)])

    derivative = jax.jit(lambda images, tangent: jax.jvp(logits, (images,), (tangent,))[1])

    def along(ramp):
        return np.asarray(derivative(images, np.broadcast_to(ramp[..., None], images.shape)))[
            ..., 0
        ]

    total, shares = along(np.ones(size, np.float32)), []
    for axis, ramp in enumerate(np.indices(size, np.float32)):
        # A ramp has a step where it wraps. Every pixel is far from the step of one of these.
        ramps = [np.roll(ramp, k * size[axis] // 6, axis) for k in range(6)]
        errors = np.min([np.abs(along(x) / total - x) for x in ramps], axis=0)
        shares.append(np.mean(errors < 0.01, axis=(-2, -1)))
    return np.min(shares)


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("a_swin_micro_upernet", DIVIDING, {}),
        ("a_swin_micro_upernet", OTHER, {}),
        ("a_swin_micro_upernet", OTHER, {"boundary": "open"}),
        *(
            (f"{family}_micro_upernet", size, {})
            for family in ("swin", "a_swinv2", "a_cvt", "a_mvitv2")
            for size in (DIVIDING, OTHER)
        ),
    ],
    ids=str,
)
def test_logits_are_centred_on_their_own_pixels(name, size, options):
    has_no_edge = name.startswith("a_") and size == DIVIDING
    assert aligned_share(name, size, **options) > (0.99 if has_no_edge else 0.3)


@pytest.mark.parametrize(("size", "axis"), [(OTHER, 1), (DIVIDING, 2)], ids=str)
def test_control_displaced_by_one_pixel(size, axis):
    displace = functools.partial(jnp.roll, shift=1, axis=axis)
    assert aligned_share("a_swin_micro_upernet", size, displace) < 0.01


def test_control_a_decoder_that_ignores_the_offsets(monkeypatch):
    promises.ignore_offsets(monkeypatch, 2)
    assert aligned_share("a_swin_micro_upernet", OTHER) < 0.01


def test_control_stretched_as_in_transformers():
    assert aligned_share("swin_micro_upernet", OTHER, stretch=True) < 0.01
