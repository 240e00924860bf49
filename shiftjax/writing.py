"""Writing results: whole or not at all, never over an input, and marked as shiftjax's own.

Each folder that is written to gets a hidden ledger, with a line for each file's size and name. A
file that is later put in its place has another size, and so is the user's.
"""

import collections
import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from shiftjax.errors import UsageError

MARK, PARTIAL = ".shiftjax-", ".partial-"
# The mark of a folder that is shiftjax's with all that it holds.
FOLDER_MARK = f"{MARK}folder"
# A forecast holds these words, which go with it when it is moved away from its ledger.
SIGNATURE = "Written by shiftjax."
_NEAR_AN_END = 2**14
# Each user has a ledger of their own, since they may not write to another's in a shared folder.
_LEDGER = f"{MARK}{getattr(os, 'getuid', int)()}"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def on_disk(place: str | os.PathLike[str]) -> Path:
    """Returns the path that a user means, or raises if it is an address."""
    if "://" in str(place):
        raise UsageError(f"The output must be on a disk, got {place}.")
    return Path(place).expanduser()


def check(paths: Sequence[Path], *, overwrite: bool, inputs: Iterable[Any] = ()) -> None:
    """Raises unless these files may be written. Call it before the work, which may be long."""
    taken = [path for path in paths if os.path.lexists(path)]
    read = {_identity(path) for path in inputs} - {None} if taken else set()
    for path in taken:
        if _identity(path) in read:
            raise UsageError(f"{path} is an input, and is never replaced. Choose another `output`.")
    _check_free(taken, overwrite)
    folders = {path.parent for path in paths}
    for folder in {next(filter(os.path.lexists, (x, *x.absolute().parents))) for x in folders}:
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(f"Cannot write to {folder}: {error.strerror}.") from error


@contextlib.contextmanager
def whole(*paths: Path, overwrite: bool) -> Iterator[list[Path]]:
    """Yields a draft's path for each of these files of one folder, and then moves all into place.

    After a failure the files are as they were. Whatever else is put beside the drafts is deleted.

    Raises:
        OSError: In one line, if there is no room for the files.
    """
    (folder,) = {path.parent for path in paths}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            dir=folder, prefix=PARTIAL, ignore_cleanup_errors=True
        ) as scratch:
            drafts = [Path(scratch, path.name) for path in paths]
            try:
                yield drafts
            except (OSError, RuntimeError):
                _probe(drafts)
                raise
            _check_free(paths, overwrite)
            _enter(folder, drafts)  # first, so that no file is ever without its mark
            _move(drafts, paths)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        names = " and ".join(map(str, paths))
        raise OSError(f"Cannot write {names}: {os.strerror(error.errno)}.") from error


def mark_folder(folder: Any) -> None:
    """Marks all that a folder holds or will hold. It is a `Path`, or etils' for a bucket."""
    (folder / FOLDER_MARK).write_bytes(b"")


def sizes_in(ledgers: Iterable[bytes]) -> dict[str, set[int]]:
    """The sizes that each file in these ledgers has been written with, by its name."""
    sizes = collections.defaultdict(set)
    for size, name in re.findall(rb"\n(\d+) (\S+)", b"".join(ledgers)):
        sizes[unquote(name, errors="surrogateescape")].add(int(size))
    return sizes


def is_signed(path: str) -> bool:
    """Whether a file has the `SIGNATURE` near its start or its end."""
    with contextlib.suppress(OSError), Path(path).open("rb") as file:
        start = file.read(_NEAR_AN_END)
        file.seek(-len(start), os.SEEK_END)
        return SIGNATURE.encode() in start + file.read()
    return False


def _identity(path: Any) -> tuple[int, int] | None:
    """It is the same through any link, and under any spelling."""
    with contextlib.suppress(OSError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return None


def _check_free(paths: Iterable[Path], overwrite: bool) -> None:
    for path in filter(os.path.lexists, paths):
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Choose another output.")
        if not overwrite:
            raise UsageError(f"{path} exists. Choose another output, or ask to overwrite it.")


def _probe(drafts: Sequence[Path]) -> None:
    """Raises if a draft cannot grow. NumPy and netCDF do not say why a write has failed."""
    for draft in drafts:
        with draft.open("ab") as file:
            file.write(os.urandom(2**20))  # which no file system compresses
            file.flush()
            os.fsync(file.fileno())


def _enter(folder: Path, drafts: Sequence[Path]) -> None:
    # Each line starts with its break, so one that was cut off does not spoil the next.
    lines = (f"\n{x.stat().st_size} {quote(x.name, errors='surrogateescape')}" for x in drafts)
    with (folder / _LEDGER).open("ab") as ledger:
        ledger.write("".join(lines).encode())


def _move(drafts: Sequence[Path], paths: Sequence[Path]) -> None:
    """The old files of a set go aside first, so that even a kill never mixes old and new."""
    pairs = list(zip(drafts, paths, strict=True))
    if len(pairs) > 1:
        pairs[:0] = [
            (path, draft.with_name(f".{i}"))
            for i, (draft, path) in enumerate(pairs)
            if os.path.lexists(path)
        ]
    with contextlib.ExitStack() as undo:
        for source, target in pairs:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
