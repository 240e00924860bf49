"""The names of a run's training images, kept to say which ones a refused folder differs by."""

import gzip
import json
import zlib
from collections.abc import Iterable

from etils import epath

from shiftjax.data.source import composed

_FILE, _SHOWN = "training_files.json.gz", 3


def write(workdir: epath.Path, names: Iterable[str]) -> None:
    if listed := list(names):
        (workdir / _FILE).write_bytes(gzip.compress(json.dumps(listed).encode(), compresslevel=1))


def changes(workdir: epath.Path, names: Iterable[str]) -> list[str]:
    """Says which files are new and which are gone, if both lists are known."""
    try:
        stored = json.loads(gzip.decompress((workdir / _FILE).read_bytes()))
    except (OSError, EOFError, zlib.error):
        return []
    old, new = ({composed(name) for name in listed} for listed in (stored, names))
    groups = {"new": sorted(new - old), "gone": sorted(old - new)} if new else {}
    return [
        f"{len(group)} file(s) {state} ({', '.join(group[:_SHOWN])}{', …' * (len(group) > _SHOWN)})"
        for state, group in groups.items()
        if group
    ]
