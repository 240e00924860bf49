"""A-WSA and A-RPE against the reference."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftjax import layers, ops
from shiftjax.errors import UsageError
from tests.reference import attention
from tests.reference.harness import (
    BOUNDARIES,
    CIRCULAR,
    OPEN,
    PANORAMA,
    UPRIGHT_PANORAMA,
    assert_close,
    assert_offsets_vary,
    assert_same_offsets,
    case_id,
    pairs,
    random_maps,
    random_params,
    run,
    wraps_of,
)

HEADS = 2
WIDTH = 8


def table_shape(window):
    return (2 * window[0] - 1) * (2 * window[1] - 1), HEADS


def check_attention(x, window, shifted, policy, offset=None):
    """Compares the layer's output with the reference's on the same grid, and returns its offset."""
    params = random_params(
        {
            "qkv": {"kernel": (WIDTH, 3 * WIDTH), "bias": (3 * WIDTH,)},
            "positions": {"table": table_shape(window)},
            "output": {"kernel": (WIDTH, WIDTH), "bias": (WIDTH,)},
        }
    )
    layer = layers.WindowAttention(HEADS, window, shifted, policy)
    apply = functools.partial(layer.apply, mutable="intermediates")
    y, state = run(apply, {"params": params}, x, offset)
    if state:
        offset = state["intermediates"]["grid"]["selection"][0].offset
    elif offset is None:
        offset = np.zeros((len(x), 2), np.int32)

    wraps = wraps_of(policy.boundary)
    options = {"shifted": shifted, "circular_positions": policy.circular_positions}
    for example, start, actual in zip(x, offset.tolist(), y, strict=True):
        assert_close(actual, attention.attend(example, params, window, start, wraps, **options))
    return offset


@pytest.mark.parametrize(
    ("boundary", "criterion", "extent", "window", "shifted"),
    [
        (CIRCULAR, "peak", (8, 12), (4, 4), False),
        (CIRCULAR, "l2", (6, 9), (3, 3), True),
        (CIRCULAR, "peak", (7, 6), (3, 4), True),
        (CIRCULAR, "l2", (6, 7), (3, 3), False),
        (CIRCULAR, "l2", (4, 8), (4, 4), True),  # One window spans the rows.
        (OPEN, "peak", (9, 6), (3, 3), False),
        (OPEN, "l2", (8, 8), (4, 4), True),
        (OPEN, "peak", (7, 9), (3, 4), True),
        (PANORAMA, "peak", (7, 8), (3, 4), True),
        (PANORAMA, "l2", (8, 3), (3, 4), False),  # The window shrinks to fit the columns.
        (UPRIGHT_PANORAMA, "peak", (7, 3), (3, 3), True),
    ],
    ids=case_id,
)
def test_adaptive_attention(boundary, criterion, extent, window, shifted):
    x = random_maps(extent, WIDTH)
    policy = layers.GridPolicy(boundary=boundary, criterion=criterion)
    offset = check_attention(x, window, shifted, policy)

    choices = [attention.window_offset(one, window, wraps_of(boundary), criterion) for one in x]
    assert_same_offsets(offset, choices)
    assert_offsets_vary(offset)


@pytest.mark.parametrize(
    ("extent", "shifted"), [((6, 8), False), ((7, 10), True), ((3, 8), True)], ids=case_id
)
def test_fixed_attention(extent, shifted):
    x = random_maps(extent, WIDTH, batch=2)
    assert not check_attention(x, (4, 4), shifted, layers.GridPolicy.fixed()).any()


def test_attention_in_one_window_that_spans_the_map():
    x = random_maps((4, 3), WIDTH, batch=2)
    assert not check_attention(x, (4, 4), True, layers.GridPolicy()).any()


@pytest.mark.parametrize("boundary", [CIRCULAR, OPEN], ids=case_id)
def test_attention_at_given_offsets_beyond_one_window(boundary):
    offset = np.int32([[0, 0], [-4, 5], [7, -3], [2, 13]])
    x = random_maps((6, 7), WIDTH, batch=len(offset))
    check_attention(x, (3, 4), True, layers.GridPolicy(boundary=boundary), offset)


@pytest.mark.parametrize(
    ("boundary", "extent", "pretrained_window", "scales"),
    [
        (CIRCULAR, (5, 4), None, (3, 500)),  # Keys in the padding are zero, and a scale is capped.
        (PANORAMA, (7, 3), 6, (3, 10)),
        (UPRIGHT_PANORAMA, (1, 8), None, (3, 10)),
    ],
    ids=case_id,
)
def test_cosine_attention(boundary, extent, pretrained_window, scales):
    x, window, wraps = random_maps(extent, WIDTH), (3, 4), wraps_of(boundary)
    network = {"expand": {"kernel": (2, 512), "bias": (512,)}, "reduce": {"kernel": (512, HEADS)}}
    params = random_params(
        {
            "qkv": {"kernel": (WIDTH, 3 * WIDTH)},
            "query_bias": (WIDTH,),
            "value_bias": (WIDTH,),
            "positions": network,
            "output": {"kernel": (WIDTH, WIDTH), "bias": (WIDTH,)},
        }
    )
    params["positions"]["reduce"]["kernel"] /= 16  # or the sigmoid would saturate
    params["log_scale"] = np.log(np.float32(scales))
    options = {"shifted": True, "pretrained_window": pretrained_window}
    policy = layers.GridPolicy(boundary=boundary)
    layer = layers.CosineWindowAttention(HEADS, window, policy=policy, **options)
    y, state = run(functools.partial(layer.apply, mutable="intermediates"), {"params": params}, x)

    offset = state["intermediates"]["grid"]["selection"][0].offset
    assert_same_offsets(offset, [attention.window_offset(one, window, wraps, "peak") for one in x])
    assert_offsets_vary(offset)
    for example, start, actual in zip(x, offset.tolist(), y, strict=True):
        expected = attention.attend_by_cosine(example, params, window, start, wraps, **options)
        assert_close(actual, expected)


@pytest.mark.slow
@given(
    extent=pairs(1, 12),
    window=pairs(2, 4),
    boundary=st.sampled_from(BOUNDARIES),
    criterion=st.sampled_from(["peak", "l2"]),
)
def test_window_offset(extent, window, boundary, criterion):
    x = random_maps(extent, 2)
    offset, _ = run(
        lambda x: ops.select_window_offset(x, window, boundary=boundary, criterion=criterion), x
    )
    choices = [attention.window_offset(one, window, wraps_of(boundary), criterion) for one in x]
    assert_same_offsets(offset, choices)


@pytest.mark.parametrize(
    ("boundary", "extent", "circular_positions"),
    [
        (CIRCULAR, (4, 5), True),
        (CIRCULAR, (3, 2), True),
        (CIRCULAR, (4, 10), True),
        (CIRCULAR, (4, 5), False),
        (PANORAMA, (4, 5), True),
        (OPEN, (3, 5), True),
    ],
    ids=case_id,
)
def test_position_bias(boundary, extent, circular_positions):
    window = (4, 5)
    table = random_params(table_shape(window))
    policy = layers.GridPolicy(boundary=boundary, circular_positions=circular_positions)
    layer = layers.RelativePositionBias(HEADS, window, policy)
    bias = run(lambda table: layer.apply({"params": {"table": table}}, extent), table)

    wrapped = [circular_positions and wraps for wraps in wraps_of(boundary)]
    positions = np.array(list(np.ndindex(*np.minimum(extent, window))))
    expected = [
        [attention.position_bias(table, window, extent, query - key, wrapped) for key in positions]
        for query in positions
    ]
    np.testing.assert_array_equal(bias, np.moveaxis(expected, -1, 0))


@pytest.mark.parametrize("policy", [{}, {"adaptive_windows": False, "boundary": "open"}])
def test_layer_that_a_stage_cannot_have_rolled_ahead_refuses_to_be(policy):
    policy = layers.GridPolicy(**policy)
    layer = layers.WindowAttention(num_heads=1, window=2, policy=policy, rolled_ahead=True)
    with pytest.raises(UsageError, match="rolled_ahead"):
        jax.eval_shape(layer.init, jax.random.key(0), np.zeros((1, 4, 4, 4), np.float32))
