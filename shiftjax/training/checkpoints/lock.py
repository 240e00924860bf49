"""Keeping a second trainer out of a run's folder."""

import contextlib
import itertools
import threading
import time
import uuid
from pathlib import Path

import filelock
from etils import epath

from shiftjax.data import listing
from shiftjax.distributed import hosts
from shiftjax.errors import UsageError

# A file on a disk and a folder in a bucket. They differ, since a run may be copied between the two.
_NAME, _LEASE, _RELEASED = ".lock", ".lease", b"released"
# A lease is renewed this often, and lapses when so many renewals in a row are missing.
_RENEWAL_SECONDS, _MISSED = 3.0, 4


class WorkdirLock:
    """Held by process 0 while a run may write. All processes must make it, and `check` it."""

    def __init__(self, workdir: epath.Path) -> None:
        self._workdir = workdir
        self._lock: filelock.BaseFileLock | _Lease | None = None
        is_remote = listing.is_remote(str(workdir))
        if hosts.is_primary():
            self._lock = _Lease(str(workdir)) if is_remote else _on_disk(Path(workdir, _NAME))
        if hosts.total(self._lock is not None and not _acquired(self._lock)):
            # Without flock, filelock leaves a marker, which other hosts cannot tell to be stale.
            remedy = f" If it was killed, the file system lacks flock: delete {workdir / _NAME}."
            raise UsageError(
                f"Another trainer is running in {workdir}. Wait for it to end, or choose another "
                f"workdir.{'' if is_remote else remedy}"
            )

    def check(self) -> None:
        """Raises if this run stalled for so long that another has taken its place."""
        if hosts.total(self._lock is not None and not self._lock.is_locked):
            raise UsageError(
                f"Another trainer took over {self._workdir} while this one did not respond, so "
                "this one stops without saving."
            )

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()


def _on_disk(path: Path) -> filelock.BaseFileLock:
    """The system frees this lock when its process ends, however that happens."""
    return filelock.FileLock(path, blocking=False, thread_local=False)


def _acquired(lock: "filelock.BaseFileLock | _Lease") -> bool:
    with contextlib.suppress(filelock.Timeout):
        return bool(lock.acquire())
    return False


class _Lease:
    """A bucket has no locks, but it can create an object only if that does not exist yet.

    The holder is whoever created the highest number in `.lease/`. It keeps rewriting that object,
    so other machines can tell that it lives. On its own machine a lock on the disk tells at once.
    """

    def __init__(self, workdir: str) -> None:
        self._files, self._folder = listing.filesystem(workdir), f"{workdir}/{_LEASE}"
        self._token, self._number = uuid.uuid4().hex, 0
        self._own, self._ended = _on_disk(_local_locks() / self._token), threading.Event()
        self._renewals = threading.Thread(target=self._renew, daemon=True)

    def acquire(self) -> bool:
        numbers = self._numbers()
        if numbers and self._lives(max(numbers)):
            return False
        self._own.acquire()
        self._number = max(numbers, default=0) + 1
        try:
            self._write(self._token.encode(), mode="create")
        except FileExistsError:
            self._number = 0
        if not self.is_locked:
            self.release()
            return False
        self._renewals.start()
        for number in numbers:
            with contextlib.suppress(FileNotFoundError):
                self._files.rm_file(f"{self._folder}/{number}")
        return True

    @property
    def is_locked(self) -> bool:
        return max(self._numbers(), default=None) == self._number

    def release(self) -> None:
        if self._renewals.is_alive():
            self._ended.set()
            self._renewals.join()
            with contextlib.suppress(Exception):  # unreleased, it lapses
                self._write(_RELEASED)
        self._own.release()
        (_local_locks() / self._token).unlink(missing_ok=True)

    def _numbers(self) -> list[int]:
        self._files.invalidate_cache(self._folder)
        names = (path.rpartition("/")[2] for path in self._files.find(self._folder))
        return [int(x) for x in names if x.isdecimal()]  # a folder may have an object of its own

    def _lives(self, number: int) -> bool:
        path = f"{self._folder}/{number}"
        try:
            if (first := self._files.cat_file(path)) == _RELEASED:
                return False
            if (own := _local_locks() / first.partition(b" ")[0].decode()).is_file():
                is_free = _acquired(probe := _on_disk(own))
                probe.release()
                return not is_free
            for _ in range(_MISSED):
                time.sleep(_RENEWAL_SECONDS)
                if (latest := self._files.cat_file(path)) != first:
                    return latest != _RELEASED
        except FileNotFoundError:  # its successor has removed it
            return True
        return False

    def _renew(self) -> None:
        for count in itertools.count():
            if self._ended.wait(_RENEWAL_SECONDS):
                return
            with contextlib.suppress(Exception):  # should it lapse, `is_locked` will tell
                self._write(f"{self._token} {count}".encode())

    def _write(self, text: bytes, mode: str = "overwrite") -> None:
        self._files.pipe_file(f"{self._folder}/{self._number}", text, mode=mode)


def _local_locks() -> Path:
    return listing.cache_folder() / "locks"
