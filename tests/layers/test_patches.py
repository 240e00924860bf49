"""The shift, A-token and A-PMerge against the reference."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftjax import layers, ops
from tests.reference import patches, shifting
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
    offsets,
    pairs,
    random_maps,
    random_params,
    run,
    wraps_of,
)

CHANNELS = 3
FEATURES = 16  # More than "peak" scores.

boundaries = st.sampled_from(BOUNDARIES)
fills = st.sampled_from(["zeros", "reflect"])


def tokenize(images, patch, policy, *offset):
    params = random_params({"kernel": (*patch, CHANNELS, FEATURES), "bias": (FEATURES,)})
    layer = layers.Tokenizer(FEATURES, patch, policy)
    return params, *run(layer.apply, {"params": params}, images, *offset)


def merge(x, stride, policy, *offset):
    width = stride[0] * stride[1] * CHANNELS
    shapes = {"kernel": (width, FEATURES), "norm": {"scale": (width,), "bias": (width,)}}
    params = random_params(shapes)
    layer = layers.PatchMerging(FEATURES, stride, policy)
    return params, *run(layer.apply, {"params": params}, x, *offset)


@given(extent=pairs(1, 7), offset=offsets(20), boundary=boundaries, fill=fills)
def test_shift(extent, offset, boundary, fill):
    x = random_maps(extent, 2, batch=len(offset))
    moved = run(functools.partial(ops.shift, boundary=boundary, fill=fill), x, offset)
    for example, start, actual in zip(x, offset, moved, strict=True):
        expected = shifting.shift(example, start, wraps_of(boundary), fill)
        np.testing.assert_array_equal(actual, expected)


@given(extent=pairs(1, 9), size=pairs(1, 4), offset=offsets(5), boundary=boundaries, fill=fills)
def test_patchify(extent, size, offset, boundary, fill):
    x = random_maps(extent, 2, batch=len(offset))
    cut = run(lambda x, m: ops.patchify(x, size, m, boundary=boundary, fill=fill), x, offset)
    for example, start, actual in zip(x, offset, cut, strict=True):
        expected = patches.patches(example, size, start, wraps_of(boundary), fill)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.slow
@given(
    size=pairs(1, 4),
    excess=pairs(0, 8),
    boundary=boundaries,
    criterion=st.sampled_from(["peak", "l2"]),
)
def test_patch_offset_and_its_margin(size, excess, boundary, criterion):
    x = random_maps(np.add(size, excess), CHANNELS)
    kernel = random_params((*size, CHANNELS, 4))
    select = functools.partial(ops.select_patch_offset, boundary=boundary, criterion=criterion)
    offset, margin = run(select, x, kernel)
    choices = [patches.patch_offset(one, kernel, wraps_of(boundary), criterion) for one in x]
    assert_same_offsets(offset, choices)
    np.testing.assert_allclose(margin, [choice.margin for choice in choices], atol=1e-5)


@pytest.mark.parametrize(
    ("boundary", "criterion", "extent", "patch"),
    [
        (CIRCULAR, "peak", (12, 16), (4, 4)),
        (CIRCULAR, "l2", (12, 16), (4, 4)),
        (CIRCULAR, "peak", (10, 7), (4, 3)),
        (OPEN, "peak", (12, 16), (4, 4)),
        (OPEN, "l2", (15, 10), (4, 3)),
        (PANORAMA, "l2", (9, 14), (3, 4)),
        (UPRIGHT_PANORAMA, "peak", (12, 6), (4, 4)),  # Too narrow to choose a column.
    ],
    ids=case_id,
)
def test_adaptive_tokenizer(boundary, criterion, extent, patch):
    images, wraps = random_maps(extent, CHANNELS), wraps_of(boundary)
    policy = layers.GridPolicy(boundary=boundary, criterion=criterion)
    params, tokens, offset = tokenize(images, patch, policy)

    choices = [patches.patch_offset(one, params["kernel"], wraps, criterion) for one in images]
    assert_same_offsets(offset, choices)
    assert_offsets_vary(offset)
    for image, start, actual in zip(images, offset, tokens, strict=True):
        assert_close(actual, patches.tokenize(image, params, start, wraps))


def test_fixed_tokenizer():
    images = random_maps((8, 10), CHANNELS)
    params, tokens, offset = tokenize(images, (4, 4), layers.GridPolicy.fixed())
    assert not offset.any()
    assert_close(tokens, [patches.tokenize(one, params, (0, 0), wraps_of(OPEN)) for one in images])


@pytest.mark.parametrize(
    ("boundary", "criterion", "extent", "stride", "filtered"),
    [
        (CIRCULAR, "peak", (6, 8), (2, 2), True),
        (CIRCULAR, "l2", (6, 8), (2, 2), True),
        (CIRCULAR, "l2", (7, 6), (2, 3), False),
        (OPEN, "peak", (6, 8), (2, 2), False),
        (OPEN, "l2", (7, 10), (2, 3), True),
        (PANORAMA, "peak", (9, 5), (3, 2), True),
        (UPRIGHT_PANORAMA, "l2", (6, 7), (2, 2), True),
    ],
    ids=case_id,
)
def test_adaptive_merging(boundary, criterion, extent, stride, filtered):
    x, wraps = random_maps(extent, CHANNELS), wraps_of(boundary)
    policy = layers.GridPolicy(boundary=boundary, criterion=criterion, low_pass=filtered)
    params, merged, offset = merge(x, stride, policy)

    choices = [
        patches.merging_offset(one, params, stride, wraps, criterion, filtered=filtered)
        for one in x
    ]
    assert_same_offsets(offset, choices)
    assert_offsets_vary(offset)
    for example, start, actual in zip(x, offset, merged, strict=True):
        expected = patches.merge(example, params, stride, start, wraps, filtered=filtered)
        assert_close(actual, expected)


def test_merging_with_the_norm_last():
    x, wraps = random_maps((5, 6), CHANNELS), wraps_of(PANORAMA)
    norm = {"scale": (FEATURES,), "bias": (FEATURES,)}
    params = random_params({"kernel": (4 * CHANNELS, FEATURES), "norm": norm})
    layer = layers.PatchMerging(FEATURES, 2, layers.GridPolicy(boundary=PANORAMA), post_norm=True)
    merged, offset = run(layer.apply, {"params": params}, x)

    merging = {"params": params, "stride": (2, 2), "wraps": wraps, "filtered": True}
    choices = [patches.merging_offset(one, criterion="peak", **merging) for one in x]
    assert_same_offsets(offset, choices)
    assert_offsets_vary(offset)
    for example, start, actual in zip(x, offset, merged, strict=True):
        assert_close(actual, patches.merge(example, offset=start, post_norm=True, **merging))


@pytest.mark.parametrize("filtered", [False, True])
def test_fixed_merging(filtered):
    x, wraps = random_maps((6, 7), CHANNELS), wraps_of(OPEN)
    params, merged, offset = merge(x, (2, 2), layers.GridPolicy.fixed(low_pass=filtered))
    assert not offset.any()
    expected = [patches.merge(one, params, (2, 2), (0, 0), wraps, filtered=filtered) for one in x]
    assert_close(merged, expected)


def test_a_given_offset_replaces_the_choice():
    offset = np.int32([[0, 0], [1, -1], [-1, 5]])
    x, wraps = random_maps((6, 8), CHANNELS, batch=len(offset)), wraps_of(PANORAMA)
    policy = layers.GridPolicy(boundary=PANORAMA)

    params, tokens, used = tokenize(x, (2, 2), policy, offset)
    np.testing.assert_array_equal(used, offset)
    for example, start, actual in zip(x, offset, tokens, strict=True):
        assert_close(actual, patches.tokenize(example, params, start, wraps))

    params, merged, used = merge(x, (2, 2), policy, offset)
    np.testing.assert_array_equal(used, offset)
    for example, start, actual in zip(x, offset, merged, strict=True):
        assert_close(actual, patches.merge(example, params, (2, 2), start, wraps, filtered=True))
