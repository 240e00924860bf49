"""Listing folders, on a disk or in a bucket, without the litter that file browsers leave."""

import collections
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fsspec

from shiftjax.errors import UsageError
from shiftjax.images.files import enable_heic

# The names of the files in each folder, by its path from the root. The root itself is "".
Tree = dict[str, list[str]]

_HEIC = (".heic", ".heif")
EXTENSIONS = (
    *(".avif", ".bmp", ".gif", *_HEIC, ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)
_LITTER = frozenset(("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"))


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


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


def list_tree(root: str) -> Tree:
    """Lists everything under `root` but litter, in no particular order. Links are followed."""
    if is_remote(root):
        return _list_bucket(root)
    tree: Tree = {}

    def visit(folder: str, above: tuple[Path, ...]) -> None:
        if (real := Path(root, folder).resolve()) in above:  # a link back up would never end
            return
        with os.scandir(real) as entries:
            found = [(x.name, x.is_dir()) for x in entries if not is_litter(x.name)]
        tree[folder] = [name for name, is_dir in found if not is_dir]
        for name in (name for name, is_dir in found if is_dir and name != "lost+found"):
            visit(posixpath.join(folder, name), (*above, real))

    visit("", ())
    return tree


def image_paths(tree: Tree) -> list[str]:
    """The path from the root of each image, in no particular order."""
    return [posixpath.join(x, name) for x in tree for name in tree[x] if is_image(name)]


def _list_bucket(root: str) -> Tree:
    tree: Tree = collections.defaultdict(list, {"": []})
    for path in filesystem(root).find(root):
        relative = f"gs://{path}"[len(root) + 1 :]
        folder, name = posixpath.split(relative)
        if name and not any(map(is_litter, relative.split("/"))):
            tree[folder].append(name)
    return dict(tree)


def check_heic(paths: Iterable[str]) -> None:
    """Raises if HEIC photos lack their decoder, so that they are never skipped as unreadable."""
    if path := next((path for path in paths if path.lower().endswith(_HEIC)), None):
        try:
            enable_heic()
        except UsageError as error:
            raise UsageError(f"Cannot read the image {path}: {error}") from None
