"""The cache of compiled programs that the commands keep."""

import warnings

import jax
import pytest
from jax._src.lru_cache import LRUCache

from shiftjax.cli import process, train
from shiftjax.distributed import hosts


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The default cache's folder, in a process that has no other. Its settings are put back."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(process, "_keep_freed_memory", lambda: None)
    names = ("jax_compilation_cache_dir", "jax_compilation_cache_max_size")
    before = {name: getattr(jax.config, name) for name in names}
    jax.config.update("jax_compilation_cache_dir", None)
    yield tmp_path / "shiftjax/programs"
    for name, value in before.items():
        jax.config.update(name, value)


def test_cache_takes_entries_again_after_a_kill_in_the_middle_of_one(programs):
    cache = LRUCache(str(programs), max_size=1000)
    cache.put("whole", b"1")
    cache.put("killed", b"2")
    (programs / "killed-atime").unlink()
    with pytest.raises(FileNotFoundError):
        cache.put("new", b"3")

    process.take_over()
    cache.put("new", b"3")
    assert [cache.get(key) for key in ("whole", "killed", "new")] == [b"1", None, b"3"]


@pytest.mark.parametrize("given", [None, "/shared/cache"])
def test_hosts_use_only_a_cache_that_they_were_given(programs, monkeypatch, given):
    jax.config.update("jax_compilation_cache_dir", given)
    process.take_over()
    assert jax.config.jax_compilation_cache_dir == (given or str(programs))
    monkeypatch.setattr(hosts, "join", lambda *_: None)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    flags = ["--coordinator=127.0.0.1:1", "--processes=2", "--process=0"]
    train._join(train._parser().parse_args(flags))
    assert jax.config.jax_compilation_cache_dir == given
