"""The image files that a command is given, read a little ahead and with a progress bar."""

import collections
import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from tqdm.auto import tqdm

from shiftjax.data import listing
from shiftjax.data.source import spaced
from shiftjax.errors import UsageError
from shiftjax.images import UnreadableImage
from shiftjax.images.inspection import check_headers, fill_16_bits, peak_in
from shiftjax.log import warn
from shiftjax.preprocessing import DensePreprocessing, Preprocessing

T = TypeVar("T")
P = TypeVar("P", Preprocessing, DensePreprocessing)

_THREADS, _LOOKED_AT = 4, 32


class ImageFile(NamedTuple):
    """A file's `path`, and its `name`: the path from the folder that was given, if one was."""

    path: str
    name: str


class ImageFiles:
    """Files, and the images at any depth of folders, in the order given and then naturally."""

    def __init__(self, inputs: Sequence[str], *, skip_unreadable: bool = False) -> None:
        self.files = [file for path in inputs for file in _listed(path)]
        self.skipped: list[str] = []
        self._skip_unreadable = skip_unreadable
        listing.check_heic(paths := [file.path for file in self.files])
        with _advice():
            unusual = paths if skip_unreadable else check_headers(paths)
        self._sample = [unusual[i] for i in spaced(len(unusual), _LOOKED_AT)]

    def __len__(self) -> int:
        return len(self.files)

    def suited(self, preprocess: P) -> P:
        """Lets a dark frame pass among bright ones, and refuses an odd photo before the work."""
        if preprocess.raw:
            return preprocess
        with ThreadPoolExecutor(_THREADS) as pool, _advice():
            peaks = [pool.submit(peak_in, path) for path in self._sample]
            if not preprocess.bits and fill_16_bits(x.result() for x in peaks if not x.exception()):
                preprocess = preprocess.with_settings({"accept": "values"})
            for _ in pool.map(preprocess.read, () if self._skip_unreadable else self._sample):
                pass
        return preprocess

    def read(self, load: Callable[[str], T], ahead: int) -> Iterator[tuple[ImageFile, T]]:
        """Yields each readable file with what `load` makes of it. Only `ahead` more are held."""
        pending: collections.deque[Future[T]] = collections.deque()
        bar = tqdm(self.files, unit="image", leave=False, disable=None)
        with ThreadPoolExecutor(_THREADS) as pool, bar:
            for index, file in enumerate(bar):
                upcoming = self.files[index + len(pending) : index + ahead + 1]
                pending.extend(pool.submit(load, other.path) for other in upcoming)
                future = pending.popleft()
                if self._skip_unreadable and isinstance(future.exception(), UnreadableImage):
                    self.skipped.append(file.path)
                    warn(f"{future.exception()} It is skipped.")
                    continue
                with _advice():
                    loaded = future.result()
                yield file, loaded
        if len(self.skipped) == len(self.files):
            raise UsageError("None of the images can be read.")


def _listed(path: str) -> list[ImageFile]:
    if not path or not listing.is_folder(root := listing.absolute(path)):
        return [ImageFile(path, PurePath(path).name)]
    names = listing.image_paths(listing.list_tree(root))
    if not names:
        raise UsageError(f"Found no images in {path}. Expected {', '.join(listing.EXTENSIONS)}.")
    start = root if path.startswith("~") else path
    names.sort(key=lambda name: (listing.natural(name), name))  # 01.png and 1.png tie
    return [ImageFile(posixpath.join(start, name), name) for name in names]


@contextlib.contextmanager
def _advice() -> Iterator[None]:
    try:
        yield
    except UnreadableImage as error:
        raise UnreadableImage(f"{error} To go on without it, add `skip_unreadable`.") from error
