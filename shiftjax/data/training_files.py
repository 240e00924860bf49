"""What a model was trained on, kept so that no figure takes it for unseen data."""

import dataclasses
import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Self, TypeVar

from etils import epath

from shiftjax.data import splits
from shiftjax.data.source import Source, composed
from shiftjax.errors import UsageError

S = TypeVar("S", bound=Source)
HeldOut = Callable[[Source], tuple[Source, list[str]]]

# A split that has this share of a run's own training data is not what it seems.
MOSTLY = 0.501
DIGESTS = "training_digests.json.gz"
_FILES, _SHOWN = {"names": "training_files.json.gz", "digests": DIGESTS}, 3


@dataclasses.dataclass(frozen=True)
class TrainingFiles:
    """`names` are within the training split's folder. `digests` know an example under any name."""

    names: Sequence[str] = ()
    digests: Sequence[str] = ()

    @classmethod
    def of(cls, source: Source, earlier: "TrainingFiles") -> Self:
        """The record of a split, and of the model that training on it starts from."""
        return cls(list(source.file_names), sorted({*source.training_digests(), *earlier.digests}))

    @classmethod
    def read(cls, folder: epath.Path) -> Self:
        """What a run or an export has on record, which may be nothing."""
        lists = {}
        for key, path in ((key, folder / name) for key, name in _FILES.items()):
            try:
                lists[key] = json.loads(gzip.decompress(path.read_bytes())) if path.exists() else ()
            except (gzip.BadGzipFile, EOFError, ValueError, zlib.error):
                raise UsageError(f"{path} is damaged. Restore it, or delete it.") from None
        return cls(**lists)

    def files(self) -> dict[str, bytes]:
        """What `read` reads, by name."""
        lists = {name: getattr(self, key) for key, name in _FILES.items()}
        return {x: gzip.compress(json.dumps(y).encode(), 1, mtime=0) for x, y in lists.items() if y}

    def changes(self, names: Iterable[str]) -> list[str]:
        """Says which files are new and which are gone, if both lists are known."""
        old, new = ({composed(name) for name in listed} for listed in (self.names, names))
        groups = {"new": sorted(new - old), "gone": sorted(old - new)} if old and new else {}
        return [f"{len(x)} file(s) {state} ({some(x)})" for state, x in groups.items() if x]

    def held_out(self, source: S, asked: str | None, most: float = 1) -> tuple[S, list[str]]:
        """Returns a split less what was trained on, with a remark on that.

        Args:
            source: The split.
            asked: Its name, if one was given. `train` and `all` ask for what was trained on.
            most: A split that claims to be held out is refused if this share of it was trained on.
        """
        found = set(source.matches(set(self.digests)) if self.digests else ())
        if source.is_beside_training and (names := set(map(composed, self.names))):
            found |= {i for i, name in enumerate(source.file_names) if composed(name) in names}
        if not (shared := sorted(found)):
            return source, []
        total = len(source.records)
        text = (
            f"The split {source.split!r} shares {len(shared)} of its {total} {source.unit} with "
            f"the training set, such as {source.name(shared[0])}."
        )
        name = splits.name_of(source.split)
        claims = name != splits.ALL and splits.kind_of(name) != "train"
        if claims and len(shared) >= most * total and not source.may_repeat:
            raise UsageError(
                f"{text} Evaluate on data of its own. If a folder without splits has changed since "
                "training, another part of it is held out."
            )
        is_meant = not claims and (asked == splits.ALL or splits.is_word(asked or ""))
        if len(shared) < total and not is_meant:
            return source.without(shared), [f"{text} They are left out."]
        if claims:  # so that no result passes for a test
            source = dataclasses.replace(source, split=f"{source.split}, seen in training")
        return source, [f"{text} So the figures are not those of unseen data."]


def left_out(what: str, names: Sequence[str]) -> list[str]:
    """The remark on things that are not used, if there are any."""
    return [f"Left out {len(names)} {what}: {some(names)}."] * bool(names)


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_SHOWN]) + ", …" * (len(names) > _SHOWN)
