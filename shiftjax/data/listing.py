"""Files on a disk or in a bucket, listed without litter or what shiftjax has written."""

import collections
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import fsspec

from shiftjax import writing
from shiftjax.errors import UsageError
from shiftjax.images.files import enable_heic
from shiftjax.log import warn

# The names of the files in each folder, by its path from the root. The root itself is "".
Tree = dict[str, list[str]]

_HEIC = (".heic", ".heif")
EXTENSIONS = (
    *(".avif", ".bmp", ".gif", *_HEIC, ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_LITTER = frozenset(("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"))
_FORECASTS = tuple(f"_{x}.{y}" for x in ("forecast", "prediction") for y in ("nc", "npy", "npz"))
# A run that has no mark is known by a checkpoint.
_RUN = re.compile(r"(.+)/steps/\d+/description")
_ENCODE = "Save it as UTF-8, or name its `encoding`, such as cp1252, gbk or utf-16."
_warn_once = functools.cache(warn)  # a command may list a folder several times


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def natural(name: str) -> list[str | int]:
    """A key that sorts run_2 before run_10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", name))]


def is_remote(path: str) -> bool:
    return path.startswith("gs://")


def filesystem(path: str) -> Any:
    return fsspec.filesystem("gs" if is_remote(path) else "file")


def absolute(path: str, base: str | None = None) -> str:
    """Resolves `~` and relative paths, which start at `base` or else in the working folder."""
    if is_remote(path):
        return path.rstrip("/")
    local = Path(path).expanduser()
    if base and not local.is_absolute():
        return absolute(posixpath.join(base, path))
    return local.absolute().as_posix()


def cache_folder() -> Path:
    """Where shiftjax keeps what it can make again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "shiftjax"


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return Path(path).is_dir()
    try:
        return bool(filesystem(path).ls(path, refresh=True)) and not filesystem(path).isfile(path)
    except FileNotFoundError:
        return False


def read_text(path: str, encoding: str | None) -> str:
    """Decodes a file as UTF-8, with or without its mark, unless an `encoding` is named."""
    try:
        text: str = filesystem(path).cat_file(path).decode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"Python knows no `encoding` named {encoding!r}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without its mark passes for UTF-8, but is full of zeros
        raise UsageError(f"{path} is not text in {encoding or 'UTF-8'}. {_ENCODE}")
    return text.removeprefix("\ufeff")


def list_tree(
    root: str,
    named: Callable[[str], Any] = lambda _: False,
    is_leaf: Callable[[Path], Any] = lambda _: False,
) -> Tree:
    """Lists everything under `root` but litter, in no particular order. Links are followed.

    What shiftjax has written is left out, with the folders that hold nothing else. It is kept if
    `root` holds nothing else, and where `named` says that the user asked for its path from there.
    A folder on a disk that `is_leaf`, such as a zarr store, is listed as a file.
    """
    tree, marks = _list_bucket(root) if is_remote(root) else _list_disk(root, is_leaf)
    own = {path for path in _written(root, tree, marks) if not named(path)}
    if len(own) in (0, sum(map(len, tree.values()))):
        return tree
    _warn_once(
        f"Left out {len(own):,} file(s) that shiftjax wrote, such as {root}/{min(own)}. "
        "To read such a file, name it, or a folder that holds no others."
    )
    for folder in (changed := set(map(posixpath.dirname, own))):
        tree[folder] = [x for x in tree[folder] if posixpath.join(folder, x) not in own]
    emptied = _with_parents(changed) - _with_parents(filter(tree.get, tree))
    return {x: names for x, names in tree.items() if emptied.isdisjoint(_with_parents([x]))}


def image_paths(tree: Tree) -> list[str]:
    """The path from the root of each image, in no particular order."""
    return [posixpath.join(x, name) for x in tree for name in tree[x] if is_image(name)]


def _list_disk(root: str, is_leaf: Callable[[Path], Any]) -> tuple[Tree, Tree]:
    """Returns the files, and apart from them the writer's marks."""
    tree: Tree = {}
    marks: Tree = {}

    def visit(folder: str, above: tuple[Path, ...]) -> None:
        if (real := Path(root, folder).resolve()) in above:  # a link back up would never end
            return
        folders: list[str] = []
        files = tree[folder] = []
        with os.scandir(real) as entries:
            for entry in entries:
                if not is_litter(name := entry.name):
                    is_walked = entry.is_dir() and not is_leaf(Path(entry))
                    (folders if is_walked else files).append(name)
                elif name.startswith(writing.MARK) and entry.is_file():
                    marks.setdefault(folder, []).append(name)
        for name in (name for name in folders if name != "lost+found"):
            visit(posixpath.join(folder, name), (*above, real))

    visit("", ())
    return tree, marks


def _list_bucket(root: str) -> tuple[Tree, Tree]:
    tree: Tree = collections.defaultdict(list, {"": []})
    marks: Tree = {}
    for path in filesystem(root).find(root):
        relative = f"gs://{path}"[len(root) + 1 :]
        folder, name = posixpath.split(relative)
        if name.startswith(writing.MARK):
            marks.setdefault(folder, []).append(name)
        elif name and not any(map(is_litter, relative.split("/"))):
            tree[folder].append(name)
    return dict(tree), marks


def _written(root: str, tree: Tree, marks: Tree) -> Iterator[str]:
    """Yields the paths of the files in runs and in ledgers, and of forecasts that were moved."""
    files = filesystem(root)
    runs = {x[1] for x in map(_RUN.fullmatch, tree) if x}
    runs |= {x for x in marks if x and writing.FOLDER_MARK in marks[x]}
    for folder, names in tree.items():
        at = functools.partial(posixpath.join, root, folder)
        if runs.isdisjoint(_with_parents([folder])):
            sizes = writing.sizes_in(files.cat_file(at(x)) for x in marks.get(folder, ()))
            listed = [x for x in names if x in sizes and files.size(at(x)) in sizes[x]]
            names = listed + [
                x for x in names if x.endswith(_FORECASTS) and writing.is_signed(at(x))
            ]
        yield from (posixpath.join(folder, x) for x in names)


def _with_parents(folders: Iterable[str]) -> set[str]:
    paths = [x.split("/") for x in set(folders)]
    return {"/".join(parts[:end]) for parts in paths for end in range(len(parts) + 1)}


def check_heic(paths: Iterable[str]) -> None:
    """Raises if HEIC photos lack their decoder, so that they are never skipped as unreadable."""
    if path := next((path for path in paths if path.lower().endswith(_HEIC)), None):
        try:
            enable_heic()
        except UsageError as error:
            raise UsageError(f"Cannot read the image {path}: {error}") from None
