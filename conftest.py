"""Settings shared by the tests and the docstring examples."""

import gc
import os
import tempfile
from pathlib import Path

import jax
import jaxtyping
import pytest
from hypothesis import settings

from tests.support.startup import sitecustomize

jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=15)
settings.load_profile("quick")


def pytest_configure(config):
    """Small tests mostly compile, so they compile cheaply. Full-size ones use XLA as it is."""
    is_first = not hasattr(config, "workerinput")
    if is_first:
        start_processes_quickly()
    if config.option.markexpr != "full_size":
        flags = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
        flags += " --xla_cpu_parallel_codegen_split_count=1"
        if jax.__version_info__ < (0, 11):  # later releases refuse the flag
            flags += " --xla_cpu_use_fusion_emitters=false"
        os.environ.setdefault("XLA_FLAGS", flags)
        if is_first:
            share_compiled_programs(config)


def pytest_collection_finish():
    gc.freeze()  # what was imported stays, so no collection need look at it


def pytest_sessionfinish():
    gc.freeze()  # or pytest would end by walking through JAX's caches five times


def start_processes_quickly():
    """Workers and subprocesses would each compile the same sources, and collect too often."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    paths = [os.environ.get("PYTHONPATH"), str(Path(sitecustomize.__file__).parent)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # As the commands do, they keep freed memory, which glibc would map afresh at every call.
    for name, value in {"ARENA_MAX": 1, "MMAP_MAX_": 0, "TRIM_THRESHOLD_": 2**30}.items():
        os.environ.setdefault(f"MALLOC_{name}", str(value))


def share_compiled_programs(config):
    """Many tests, workers and subprocesses need the same programs. Only one compiles each."""
    if not (folder := os.environ.get("SHIFTJAX_TEST_CACHE")):
        temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(temporary.cleanup)
        folder = temporary.name
    for name, value in {
        "jax_compilation_cache_dir": folder,
        "jax_persistent_cache_min_compile_time_secs": 0,  # even one op is quicker to read
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture
def unchecked_annotations():
    """Turns jaxtyping's checks off, so that a test meets the errors that users meet."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)
