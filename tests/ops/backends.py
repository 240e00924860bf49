"""Runs another backend's forms of the ops on the CPU."""

import contextlib

import jax
import pytest

from tests.support.arrays import traced_afresh


@contextlib.contextmanager
def forms_of(backend):
    """Yields a list that tells, for each choice within, whether the backend had its own form."""
    own = []

    def choose(*arguments, default, **forms):
        own.append(backend in forms)
        return forms.get(backend, default)(*arguments)

    # A function that is already traced would keep its forms.
    with pytest.MonkeyPatch.context() as patch, traced_afresh():
        patch.setattr(jax.lax, "platform_dependent", choose)
        yield own


def on_cpu_and_gpu(function, *arguments):
    """The results of the CPU's forms and of the GPU's, which must have one of its own."""
    expected = jax.jit(function)(*arguments)
    with forms_of("cuda") as own:
        actual = jax.jit(function)(*arguments)
    assert any(own)
    return expected, actual
