"""Each layer alone moves with its input, and its fixed-grid twin does not."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftjax.layers import (
    CosineWindowAttention,
    GridPolicy,
    PatchMerging,
    PooledAttention,
    StridedConv,
    Tokenizer,
    WindowAttention,
)
from shiftjax.layers.pooled_attention import ConvAttention
from tests.support import arrays

partial = functools.partial


def sum_of_cubes(responses):
    return jnp.sum(jnp.abs(responses) ** 3)


class ConvAttentionOnMaps(nn.Module):
    """Puts a class token before the map, and adds what it becomes to every other token."""

    policy: GridPolicy

    @nn.compact
    def __call__(self, x):
        tokens = x.reshape(len(x), -1, x.shape[-1])
        tokens = jnp.concatenate([jnp.ones_like(tokens[:, :1]), tokens], axis=1)
        y = ConvAttention(2, policy=self.policy)(tokens, x.shape[1:3])
        return (y[:, :1] + y[:, 1:]).reshape(x.shape)


def pooled(query_stride, key_stride):
    return partial(PooledAttention, 6, 2, 8, query_stride, key_stride)


# The layer, the size of its input, its period, and the switch that makes it equivariant.
CASES = {
    "tokens": (partial(Tokenizer, 12, 4), (12, 16), (4, 4), "adaptive_tokens"),
    "oblong_tokens": (partial(Tokenizer, 12, (3, 5)), (12, 15), (3, 5), "adaptive_tokens"),
    "merging": (partial(PatchMerging, 12, 2), (12, 16), (2, 2), "adaptive_merging"),
    "merging_by_3": (partial(PatchMerging, 12, 3), (12, 15), (3, 3), "adaptive_merging"),
    "windows": (partial(WindowAttention, 2, 4), (12, 16), (4, 4), "adaptive_windows"),
    "shifted_windows": (partial(WindowAttention, 2, 3, True), (12, 15), (3, 3), "adaptive_windows"),
    "uneven_windows": (partial(WindowAttention, 2, 3, True), (6, 7), (3, 7), "adaptive_windows"),
    "timm_windows": (
        partial(WindowAttention, 2, 3, True, shift_first=True),
        (6, 7),
        (3, 7),
        "adaptive_windows",
    ),
    "one_window": (partial(WindowAttention, 2, 5, True), (4, 5), (4, 5), "circular_positions"),
    "column_of_windows": (partial(WindowAttention, 2, 3), (6, 3), (3, 3), "circular_positions"),
}

# The layer and every switch that it needs. These share one size, and so their eager compilations.
VARIANTS = {
    "overlapping_tokens": (partial(Tokenizer, 12, 7, stride=4, padding=2), ["adaptive_tokens"]),
    "strided_convolution": (partial(StridedConv, 12), ["adaptive_merging"]),
    "merging_with_the_norm_last": (partial(PatchMerging, 12, post_norm=True), ["adaptive_merging"]),
    "cosine_windows": (
        partial(CosineWindowAttention, 2, 4, True),
        ["adaptive_windows", "circular_positions"],
    ),
    "pooled_1_4": (pooled(1, 4), ["adaptive_windows", "circular_positions"]),
    "pooled_2_2": (pooled(2, 2), ["adaptive_merging", "circular_positions"]),
    "pooled_2_1": (pooled(2, 1), ["adaptive_merging", "circular_positions"]),
    "pooled_1_1": (pooled(1, 1), ["circular_positions"]),
    "convolutional_attention": (ConvAttentionOnMaps, ["adaptive_windows"]),
}
# Shifts reach past a stride of 2, or some grids would never carry a token over the seam.
VARIANT_SIZE, VARIANT_SHIFTS = (4, 8), arrays.every_shift(4, 4)
CHANNELS = 6


def output_stride(layer):
    return layer.query_stride if isinstance(layer, PooledAttention) else layer.stride or layer.patch


def layer_errors(layer, size, shifts, variant=jax.jit, x=None):
    x = arrays.noise(16, *size, CHANNELS) if x is None else x
    apply = partial(variant(arrays.with_margin(layer)), arrays.random_variables(layer, x))

    def dense_output(x):
        output, margins = apply(x)
        if isinstance(output, tuple):
            output = arrays.at_their_pixels(*output, output_stride(layer), size)
        return [output], margins

    return arrays.shift_errors(dense_output, x, shifts, shifts_per_call=8)


@arrays.both_variants
@pytest.mark.parametrize("case", CASES)
def test_every_offset(case, variant):
    build, size, period, _ = CASES[case]
    for criterion in ("peak", "l2"):
        layer = build(policy=GridPolicy(criterion=criterion))
        errors = layer_errors(layer, size, arrays.every_shift(*period), variant)
        assert errors.max() < arrays.TOLERANCE, criterion


@arrays.both_variants
@pytest.mark.parametrize("case", CASES)
def test_control_fixed_twin_fails(case, variant):
    build, size, period, switch = CASES[case]
    twin = build(policy=GridPolicy(**{switch: False}))
    errors = layer_errors(twin, size, arrays.every_shift(*period), variant)
    assert errors.min() > arrays.CLEAR_FAILURE


@pytest.mark.slow
@arrays.both_variants
@pytest.mark.parametrize("case", VARIANTS)
def test_every_offset_of_a_variant(case, variant):
    layer = VARIANTS[case][0](policy=GridPolicy())
    errors = layer_errors(layer, VARIANT_SIZE, VARIANT_SHIFTS, variant)
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("case", VARIANTS)
def test_control_variant_fails_without_each_switch(case):
    build, switches = VARIANTS[case]
    for switch in switches:
        twin = build(policy=GridPolicy(**{switch: False}))
        errors = layer_errors(twin, VARIANT_SIZE, VARIANT_SHIFTS)
        assert errors.min() > arrays.CLEAR_FAILURE, switch


@pytest.mark.parametrize("case", ["overlapping_tokens", "pooled_1_4", "pooled_2_1"])
def test_variant_at_a_size_that_no_stride_divides(case):
    layer = VARIANTS[case][0](policy=GridPolicy())
    assert layer_errors(layer, (5, 7), VARIANT_SHIFTS).max() < arrays.TOLERANCE


@pytest.mark.parametrize("case", ["tokens", "merging", "shifted_windows", "one_window"])
def test_panorama_along_its_circular_axis_only(case):
    build, size, period, _ = CASES[case]
    layer = build(policy=GridPolicy(boundary=("open", "circular")))
    along = layer_errors(layer, size, arrays.every_shift(1, period[1]))
    across = layer_errors(layer, size, [(1, 0)])
    assert along.max() < arrays.TOLERANCE
    assert across.min() > arrays.CLEAR_FAILURE


@pytest.mark.parametrize("case", ["tokens", "merging", "windows"])
def test_scoring_function_of_the_users_own(case):
    build, size, period, _ = CASES[case]
    layer = build(policy=GridPolicy(criterion=sum_of_cubes))
    errors = layer_errors(layer, size, arrays.every_shift(*period))
    assert errors.max() < arrays.TOLERANCE


@pytest.mark.slow
@given(
    kind=st.sampled_from(
        [partial(Tokenizer, 9), partial(PatchMerging, 9), partial(WindowAttention, 2)]
    ),
    stride=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    size=st.tuples(st.integers(5, 14), st.integers(5, 14)),
    criterion=st.sampled_from(["peak", "l2"]),
    shifts=st.lists(st.tuples(st.integers(-30, 30), st.integers(-30, 30)), min_size=4, max_size=4),
)
def test_any_size_stride_and_shift(kind, stride, size, criterion, shifts):
    layer = kind(stride, policy=GridPolicy(criterion=criterion))
    assert layer_errors(layer, size, shifts).max() < arrays.TOLERANCE


def test_open_tokenizer_follows_a_real_shift():
    """An object on a flat background gives the same tokens, wherever it stands."""
    images = np.zeros((4, 24, 24, 1), np.float32)
    images[:, 8:14, 8:14] = arrays.noise(4, 6, 6, 1)

    def errors(**options):
        layer = Tokenizer(8, 4, GridPolicy(boundary="open", **options))
        return layer_errors(layer, (24, 24), arrays.every_shift(4, 4), x=images)

    assert errors().max() < arrays.TOLERANCE
    assert errors(adaptive_tokens=False).min() > arrays.CLEAR_FAILURE
