"""Random inputs for a layer and its reference, and the comparison of their results."""

import jax
import numpy as np
from hypothesis import strategies as st

CIRCULAR, OPEN = ("circular", "circular"), ("open", "open")
PANORAMA, UPRIGHT_PANORAMA = ("open", "circular"), ("circular", "open")
BOUNDARIES = [CIRCULAR, OPEN, PANORAMA, UPRIGHT_PANORAMA]

BATCH = 8
# Float32 scores are off by about 1e-6 of their size, so a smaller lead may go either way.
NEAR_TIE = 1e-5


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def offsets(reach):
    """Offsets for a batch of three."""
    return st.lists(pairs(-reach, reach), min_size=3, max_size=3).map(np.int32)


def wraps_of(boundary):
    return tuple(name == "circular" for name in boundary)


def case_id(value):
    if not isinstance(value, tuple):
        return None
    return ("," if isinstance(value[0], str) else "x").join(map(str, value))


def random_maps(extent, channels, batch=BATCH):
    return np.random.default_rng(0).standard_normal((batch, *extent, channels), np.float32)


def random_params(shapes):
    """Draws every parameter at least 0.2 from zero, so that none can be ignored unnoticed."""
    rng = np.random.default_rng(1)

    def draw(shape):
        return np.float32(rng.choice([-1, 1], shape) * rng.uniform(0.2, 0.8, shape))

    return jax.tree.map(draw, shapes, is_leaf=lambda node: isinstance(node, tuple))


def run(function, *args):
    """Calls `function` under jit, on and with NumPy arrays."""
    # Each function runs once on a tiny input, so optimising its machine code only costs time.
    compiled = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
    return jax.device_get(compiled(*args))


def trace(layer, *args):
    """Runs a layer's checks of its input, and compiles nothing."""
    return jax.eval_shape(lambda: layer.init(jax.random.key(0), *args))


def assert_same_offsets(actual, choices):
    """Compares offsets outside near ties, which may exclude one example in eight."""
    expected = np.array([choice.offset for choice in choices], np.int32)
    clear = np.array([choice.margin > NEAR_TIE for choice in choices])
    assert np.mean(~clear) <= 1 / 8, "Too many near ties for the comparison to mean much."
    np.testing.assert_array_equal(actual[clear], expected[clear], strict=True)


def assert_offsets_vary(actual):
    assert len(np.unique(actual, axis=0)) > 1, "One offset for the whole batch would pass."


def assert_close(actual, expected):
    expected = np.array(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
