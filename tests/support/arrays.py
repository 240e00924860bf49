"""Random weights, awkward images, and the measurement of equivariance."""

import itertools
import uuid

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from shiftjax.layers import smallest_margin

# A choice that leads by less than this may be decided by rounding, and promises nothing.
ROUNDING = 1e-5
# Errors are relative to the largest output. Equivariance gives about 1e-6, and a fault about 1.
TOLERANCE = 1e-4
CLEAR_FAILURE = 1e-2


def first_quick(cases, count=1):
    """Leaves all but the first `count` of these cases to `make test-slow`."""
    return quick_if(cases[:count].__contains__, cases)


def first_rows_quick(rows, count=1):
    """As `first_quick`, for cases that give several parameters."""
    return [*rows[:count], *(pytest.param(*row, marks=pytest.mark.slow) for row in rows[count:])]


def quick_if(is_quick, cases):
    """Leaves the cases that fail `is_quick` to `make test-slow`."""
    return [x if is_quick(x) else pytest.param(x, marks=pytest.mark.slow) for x in cases]


def eager(function):
    return function


# Run eagerly, a model compiles hundreds of operations one by one.
both_variants = pytest.mark.parametrize("variant", first_quick([jax.jit, eager]))


_generation = jax.make_user_context()


def traced_afresh():
    """A context in which JAX's caches start empty. Outside it they keep what they hold."""
    return _generation(uuid.uuid4().int)


def noise(*shape, seed=0):
    # Here and below, `jnp.asarray` would compile a program for each new shape.
    return jax.device_put(np.random.default_rng(seed).standard_normal(shape, np.float32))


def scenes(count, height, width):
    """Colour noise with a photo's spectrum. Deep in a model, white noise looks alike everywhere."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)[None])
    frequency[0, 0] = np.inf
    spectrum = np.fft.fft2(np.asarray(noise(count, 3, height, width))) / frequency
    images = np.fft.ifft2(spectrum).real.transpose(0, 2, 3, 1)
    return jax.device_put(np.float32(images / images.std()))


def random_variables(module, *inputs, seed=0):
    """Variables with nothing near zero: small tables and biases would hide faults."""
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        values = rng.standard_normal(leaf.shape, np.float32)
        match path[-1].key:
            case "kernel":
                values /= np.sqrt(leaf.size / leaf.shape[-1], dtype=np.float32)
            case "scale":
                values = 1 + 0.3 * values
            case "bias":
                values *= 0.5
            case "table":  # diffuse attention would average the tokens until they were all alike
                values *= 4
            case "var":
                values = np.exp(0.3 * values)
            case "mean" | "query_bias" | "value_bias" | "row_table" | "column_table":
                values *= 0.5
            case "log_scale":
                values = 2 + 0.3 * values
        return values

    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.device_put(jax.tree.map_with_path(draw, shapes))


def every_shift(rows, columns):
    return list(itertools.product(range(rows), range(columns)))


def rolled(x, shift):
    return np.roll(np.asarray(x), shift, axis=(1, 2))


def fashion_images(count):
    from shiftjax.data.fashion_mnist import read_split  # with TFDS, which is slow to import

    images = np.pad(read_split("test")[0][:count], ((0, 0), (2, 2), (2, 2)))
    return images[..., None].astype(np.float32) / 64


def patterns(height, width):
    """Grey images on which scores tie: flat, periodic, nearly empty and repeated."""
    rows, columns = np.indices((height, width))
    dot, twins, even_twins = np.zeros((3, height, width))
    dot[3, 5] = 1
    thing = np.asarray(noise(5, 5))
    twins[1:6, 2:7] = twins[12:17, 21:26] = thing
    even_twins[:5, :5] = even_twins[height // 2 :, width // 2 :][:5, :5] = thing
    images = [
        np.zeros((height, width)),
        np.full((height, width), 0.7),
        rows % 2,
        columns % 3 == 0,
        columns // 4 % 2,
        (rows + columns) % 2,
        (rows // 4 + columns // 4) % 2,
        dot,
        twins,
        even_twins,
    ]
    return np.stack(images)[..., None].astype(np.float32)


def at_their_pixels(tokens, offset, stride, size):
    """Puts each token where its patch starts, in an otherwise zero map of the input's size."""
    tokens = np.asarray(tokens, np.float32)
    example, *grid = np.indices(tokens.shape[:3])
    rows, columns = (
        (np.asarray(offset)[:, axis, None, None] + step * grid[axis]) % size[axis]
        for axis, step in enumerate(np.broadcast_to(stride, 2))
    )
    spread = np.zeros((len(tokens), *size, tokens.shape[-1]), np.float32)
    np.add.at(spread, (example, rows, columns), tokens)
    return spread


def relative_errors(actual, expected):
    """Each example's largest difference, over its largest value."""
    actual, expected = (np.asarray(x, np.float32).reshape(len(x), -1) for x in (actual, expected))
    return np.abs(actual - expected).max(axis=1) / np.abs(expected).max(axis=1)


def shift_errors(function, x, shifts, *, shifts_per_call=1, rounding=ROUNDING):
    """The worst error over `shifts`, for each example that is no near tie.

    `function` returns a list of arrays and the margins. Maps must move with the input, and vectors
    must stay. Several shifts can share a call, which matters to the speed of eager tests.
    """

    def call(group):
        filled = itertools.islice(itertools.cycle(group), shifts_per_call)
        return function(jax.device_put(np.concatenate([rolled(x, shift) for shift in filled])))

    originals, margins = call([(0, 0)])
    errors = []
    for start in range(0, len(shifts), shifts_per_call):
        group = shifts[start : start + shifts_per_call]
        for outputs, original in zip(call(group)[0], originals, strict=True):
            original = np.asarray(original)[: len(x)]
            for output, shift in zip(
                np.split(np.asarray(outputs), shifts_per_call), group, strict=False
            ):
                expected = rolled(original, shift) if original.ndim == 4 else original
                errors.append(relative_errors(output, expected))
    return np.max(errors, axis=0)[decided(np.asarray(margins)[: len(x)], rounding)]


def with_margin(module, method=None):
    """`module.apply`, with each example's narrowest win, which is infinite if none is chosen."""

    def apply(variables, x):
        output, state = module.apply(variables, x, mutable="intermediates", method=method)
        return output, smallest_margin(state) if state else jnp.full(len(x), jnp.inf)

    return apply


def decided(margins, rounding=ROUNDING, *, at_least=0.75):
    """Marks the examples that are no near ties, and insists that they are most of them."""
    covered = np.asarray(margins) > rounding
    assert covered.mean() >= at_least, f"only {covered.mean():.1%} are decided: {margins}"
    return covered
