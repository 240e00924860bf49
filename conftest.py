"""Settings shared by the tests and the docstring examples."""

import jax
import jaxtyping
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=15)
settings.load_profile("quick")


@pytest.fixture
def unchecked_annotations():
    """Turns jaxtyping's checks off, so that a test meets the errors that users meet."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)
