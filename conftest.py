"""Settings shared by the tests and the docstring examples."""

import gc
import os
import tempfile

import jax
import jaxtyping
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
# JAX's caches hold millions of objects, which frequent collections would keep walking through.
gc.set_threshold(100_000, 50, 100)

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=15)
settings.load_profile("quick")


def pytest_configure(config):
    """Small tests mostly compile, so they compile cheaply. Full-size ones use XLA as it is."""
    if config.option.markexpr != "full_size":
        flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
        flags += " --xla_cpu_parallel_codegen_split_count=1"
        if jax.__version_info__ < (0, 11):  # later releases refuse the flag
            flags += " --xla_cpu_use_fusion_emitters=false"
        os.environ.setdefault("XLA_FLAGS", flags)
        if not hasattr(config, "workerinput"):
            share_compiled_programs(config)


def share_compiled_programs(config):
    """Many tests, workers and subprocesses need the same tiny train step. Only one compiles it."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    for name, value in {
        "jax_compilation_cache_dir": folder.name,
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture
def unchecked_annotations():
    """Turns jaxtyping's checks off, so that a test meets the errors that users meet."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)
