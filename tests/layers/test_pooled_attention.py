"""MViTv2's and CvT's attention, and the position tables, against the reference."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shiftjax import layers
from shiftjax.errors import UsageError
from shiftjax.layers.pooled_attention import ConvAttention
from shiftjax.ops.positions import pooled_position_index, resize_table
from tests.reference import pooled_attention as reference
from tests.reference import standard
from tests.reference.harness import (
    BATCH,
    CIRCULAR,
    OPEN,
    PANORAMA,
    UPRIGHT_PANORAMA,
    assert_close,
    assert_offsets_vary,
    assert_same_offsets,
    case_id,
    random_maps,
    random_params,
    run,
    trace,
    wraps_of,
)

HEADS, DEPTH = 2, 6
WIDTH = HEADS * DEPTH  # More than "peak" scores, which stops within the second head.
CHANNELS = 3
MAP_SIDE = 8
PARTS = ("query", "key", "value")
ZERO = np.zeros((BATCH, 2), np.int32)


def dense_shapes(inputs, outputs):
    return {"kernel": (inputs, outputs), "bias": (outputs,)}


def pooling_shapes(channels):
    return {
        **{f"{name}_pooling": {"kernel": (3, 3, channels)} for name in PARTS},
        **{f"{name}_norm": {"scale": (channels,), "bias": (channels,)} for name in PARTS},
    }


def recorded(state):
    """The offset that each part chose for itself."""
    sown = state.get("intermediates", {})
    return {name.removesuffix("_pooling"): sown[name]["selection"][0].offset for name in sown}


@given(
    length=st.integers(1, 16),
    strides=st.sampled_from([(1, 4), (2, 2), (1, 2), (2, 1), (1, 1), (2, 4), (4, 2)]),
    wraps=st.booleans(),
)
@example(12, (2, 4), True)
@example(7, (2, 4), False)
def test_position_index(length, strides, wraps):
    leads = np.arange(-length, length + 1, dtype=np.int32)
    index = run(lambda lead: pooled_position_index(length, strides, lead, wraps=wraps), leads)
    queries, keys = (range(len(range(0, length, stride))) for stride in strides)
    expected = [
        [
            [reference.table_row(i, j, length, strides, (lead, 0), wraps) for j in keys]
            for i in queries
        ]
        for lead in leads.tolist()
    ]
    np.testing.assert_array_equal(index, expected)


def test_resize_table():
    table = random_params((5, 7, HEADS))

    def resize(table):
        return [resize_table(table[0], (n,)) for n in (1, 4, 12)], resize_table(table, (9, 4))

    lines, plane = run(resize, table)
    for line, length in zip(lines, (1, 4, 12), strict=True):
        assert_close(line, standard.linear_resize(table[0], length))
    assert_close(plane, [standard.cubic_resize(row, 4) for row in standard.cubic_resize(table, 9)])


def check_pooled_attention(extent, strides, policy, given=None):
    """Compares the layer's offsets and output with the reference's, and returns its choices."""
    x, wraps = random_maps(extent, CHANNELS), wraps_of(policy.boundary)
    table = (reference.table_length(MAP_SIDE, strides), DEPTH)
    params = random_params(
        {
            "qkv": dense_shapes(CHANNELS, 3 * WIDTH),
            "positions": {"row_table": table, "column_table": table},
            "output": dense_shapes(WIDTH, WIDTH),
            **pooling_shapes(DEPTH),
        }
    )
    layer = layers.PooledAttention(WIDTH, HEADS, MAP_SIDE, *strides, policy)
    (y, offset), state = run(
        lambda *args: layer.apply(*args, mutable="intermediates"), {"params": params}, x, given
    )

    chosen = recorded(state)
    for name, actual in chosen.items():
        inputs = [reference.mvit_input(one, params, name) for one in x]
        scoring = strides[PARTS.index(name)], wraps, policy.criterion
        assert_same_offsets(actual, [reference.pooling_offset(*one, *scoring) for one in inputs])
    np.testing.assert_array_equal(offset, chosen.get("query", ZERO) if given is None else given)

    key_offset = offset if strides[0] == strides[1] else chosen.get("key", ZERO)
    options = {"wraps": wraps, "circular_positions": policy.circular_positions}
    for one, *starts, actual in zip(x, offset.tolist(), key_offset.tolist(), y, strict=True):
        assert_close(actual, reference.mvit_attend(one, params, strides, starts, **options))
    return chosen


@pytest.mark.parametrize(
    ("boundary", "criterion", "extent", "strides", "choosers"),
    [
        (CIRCULAR, "peak", (8, 6), (1, 4), "key"),
        (CIRCULAR, "l2", (4, 5), (2, 1), "query"),
        (OPEN, "peak", (6, 7), (2, 2), "query"),
        (PANORAMA, "peak", (11, 8), (2, 4), "query key"),
    ],
    ids=case_id,
)
def test_pooled_attention(boundary, criterion, extent, strides, choosers):
    policy = layers.GridPolicy(boundary=boundary, criterion=criterion)
    chosen = check_pooled_attention(extent, strides, policy)
    assert set(chosen) == set(choosers.split())
    for offset in chosen.values():
        assert_offsets_vary(offset)


def test_pooled_attention_on_a_tiny_map():
    check_pooled_attention((1, 2), (2, 4), layers.GridPolicy(boundary=UPRIGHT_PANORAMA))


def test_pooled_attention_at_given_offsets_and_with_unwrapped_distances():
    given = np.int32(list(itertools.product([0, 1, -1, 3], [0, 1])))
    policy = layers.GridPolicy(adaptive_windows=False, circular_positions=False)
    assert not check_pooled_attention((4, 6), (2, 1), policy, given)


@pytest.mark.parametrize(
    ("boundary", "criterion", "extent", "extra"),
    [(CIRCULAR, "peak", (4, 5), 1), (OPEN, "l2", (5, 6), 0), (PANORAMA, "peak", (1, 2), 2)],
    ids=case_id,
)
def test_convolutional_attention(boundary, criterion, extent, extra):
    x, wraps = random_maps((extra + extent[0] * extent[1],), WIDTH), wraps_of(boundary)
    projections = {name: dense_shapes(WIDTH, WIDTH) for name in (*PARTS, "output")}
    statistics = {f"{name}_norm": {"mean": (WIDTH,), "var": (WIDTH,)} for name in PARTS}
    variables = random_params(
        {"params": {**projections, **pooling_shapes(WIDTH)}, "batch_stats": statistics}
    )
    for stored in variables["batch_stats"].values():
        stored["var"] = 4 * np.abs(stored["var"])
    layer = ConvAttention(HEADS, 2, layers.GridPolicy(boundary=boundary, criterion=criterion))
    y, state = run(lambda *args: layer.apply(*args, extent, mutable="intermediates"), variables, x)

    assert set(recorded(state)) == {"key"}
    offset, maps = recorded(state)["key"], x[:, extra:].reshape(BATCH, *extent, WIDTH)
    kernel = variables["params"]["key_pooling"]["kernel"]
    choices = [reference.pooling_offset(one, kernel, 2, wraps, criterion) for one in maps]
    assert_same_offsets(offset, choices)
    assert_offsets_vary(offset)
    for before, one, start, actual in zip(x[:, :extra], maps, offset, y, strict=True):
        assert_close(actual, reference.cvt_attend(before, one, variables, HEADS, 2, start, wraps))


@pytest.mark.usefixtures("unchecked_annotations")
@pytest.mark.parametrize(
    ("layer", "shape", "arguments", "message"),
    [
        (layers.PooledAttention(6, 4, 4), (1, 4, 4, 6), (), "4 heads do not divide"),
        (layers.PooledAttention(6, 2, 4, key_stride=0), (1, 4, 4, 6), (), "key_stride"),
        (layers.PooledAttention(6, 2, 4), (1, 16, 6), (), "batch, height, width, channels"),
        (layers.PooledAttention(6, 2, 4), (1, 4, 4, 6), ([[0.5, 0]],), "integer offset"),
        (ConvAttention(4), (1, 16, 6), ((4, 4),), "4 heads do not divide"),
        (ConvAttention(2, key_stride=0), (1, 16, 6), ((4, 4),), "stride"),
        (ConvAttention(2), (1, 12, 6), ((4, 4),), "at least 16"),
        (layers.CosineWindowAttention(2, pretrained_window=0), (1, 4, 4, 6), (), "pretrained_"),
    ],
)
def test_layers_refuse_bad_input(layer, shape, arguments, message):
    with pytest.raises(UsageError, match=message):
        trace(layer, jnp.ones(shape), *arguments)
