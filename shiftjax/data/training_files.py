"""The images that a run was trained on, kept so that no figure takes them for unseen ones."""

import contextlib
import dataclasses
import gzip
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

from etils import epath
from tqdm.auto import tqdm

from shiftjax.data import listing, splits
from shiftjax.data.source import Source, composed
from shiftjax.errors import UsageError

_NAMES, _DIGESTS, _SHOWN = "training_files.json.gz", "training_digests.json.gz", 3
# Larger splits, and those in buckets, would take too long to open file by file.
_MOST_DIGESTED = 200_000
# A change to such a file shows in its length or in all later bytes, so a few blocks identify it.
_COMPRESSED = (".jpeg", ".jpg", ".png", ".webp")
_BLOCKS, _BLOCK_BYTES = 16, 4096

HeldOut = Callable[[Source], tuple[Source, list[str]]]


@dataclasses.dataclass(frozen=True)
class TrainingFiles:
    """`names` are within the training split's folder. `digests` know a file under any name."""

    names: Sequence[str] = ()
    digests: Sequence[str] = ()

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(list(source.file_names), [x for x in _digests(source) if x])

    @classmethod
    def read(cls, workdir: epath.Path | None) -> Self:
        """What a run's folder has on record, which may be nothing."""
        lists = {}
        for key, name in {"names": _NAMES, "digests": _DIGESTS}.items():
            with contextlib.suppress(OSError, EOFError, zlib.error):
                lists[key] = workdir and json.loads(gzip.decompress((workdir / name).read_bytes()))
        return cls(**{key: x for key, x in lists.items() if x})

    def write(self, workdir: epath.Path) -> None:
        for name, listed in {_NAMES: self.names, _DIGESTS: self.digests}.items():
            if listed:
                (workdir / name).write_bytes(gzip.compress(json.dumps(listed).encode(), 1))

    def after(self, earlier: "TrainingFiles") -> Self:
        """Adds the images of the run that this one starts from."""
        return dataclasses.replace(self, digests=sorted({*self.digests, *earlier.digests}))

    def changes(self, names: Iterable[str]) -> list[str]:
        """Says which files are new and which are gone, if both lists are known."""
        old, new = ({composed(name) for name in listed} for listed in (self.names, names))
        groups = {"new": sorted(new - old), "gone": sorted(old - new)} if old and new else {}
        return [
            f"{len(x)} file(s) {state} ({', '.join(x[:_SHOWN])}{', …' * (len(x) > _SHOWN)})"
            for state, x in groups.items()
            if x
        ]

    def _among(self, source: Source, own: Sequence[str | None]) -> list[int]:
        """The indices of a source's examples that are training images, or links or copies."""
        digests, names = set(self.digests), set(map(composed, self.names))
        found = {i for i, x in enumerate(own) if x in digests}
        if source.is_beside_training:
            found |= {i for i, name in enumerate(source.file_names) if composed(name) in names}
        return sorted(found)

    def held_out(
        self, source: Source, apart_from: "TrainingFiles | None" = None
    ) -> tuple[Source, list[str]]:
        """Returns a split less its training images, with a remark on them.

        A split that does not claim to be held out keeps them. One that consists mostly of the files
        that it should be `apart_from` is not what it seems, so that raises.
        """
        digests = _digests(source) if self.digests else ()
        if not (shared := self._among(source, digests)):
            return source, []
        name, total = splits.name_of(source.split), len(source.records)
        found = (
            f"The split {source.split!r} shares {len(shared)} of its {total} images with the "
            f"training set, such as {list(source.files)[shared[0]]}."
        )
        claims = (name != "all" and name.lower() not in splits.TRAINING) or "[" in source.split
        if claims and apart_from and 2 * len(apart_from._among(source, digests)) > total:
            raise UsageError(
                f"{found} Evaluate on images of its own. If a folder without splits has changed "
                "since training, other images are held out of it."
            )
        if claims and len(shared) < total:
            return source.without(shared), [f"{found} They are left out."]
        return source, [f"{found} So the figures are not those of unseen images."]


def say(remarks: Iterable[str]) -> None:
    for remark in remarks:
        print(remark, file=sys.stderr, flush=True)


def _digests(source: Source) -> list[str | None]:
    if len(source.records) > _MOST_DIGESTED or listing.is_remote(source.root):
        return []
    files = tqdm(source.files, "Comparing", len(source.records), leave=False, delay=3, disable=None)
    return [_digest(path) for path in files]


def _digest(path: str) -> str | None:
    """Of a file's length and its bytes. A file that cannot be read has none."""
    try:
        with Path(path).open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.blake2b(str(size).encode(), digest_size=8)
            if not path.lower().endswith(_COMPRESSED):
                return hashlib.file_digest(file, lambda: digest).hexdigest()
            for start in (*range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)), size - _BLOCK_BYTES):
                file.seek(max(start, 0))
                digest.update(file.read(_BLOCK_BYTES))
    except OSError:
        return None
    return digest.hexdigest()
