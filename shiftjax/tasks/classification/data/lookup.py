"""Finding what the name of a data set means. TFDS is slow to import, so only its sets do that."""

import os
import re
import shlex
from typing import Any, Literal, NamedTuple

from shiftjax.data import listing
from shiftjax.data.source import BUNDLED
from shiftjax.data.tfds import tfrecord_sets
from shiftjax.errors import UsageError, unknown
from shiftjax.tasks.classification.data import label_tables

_TFDS_NAME = re.compile(r"(\w+)(/[\w.+-]+)?(:[\d.*]+)?", re.ASCII)


class Found(NamedTuple):
    """A data set's `kind`, its `place`, and its builder, its shards' names or its listing."""

    kind: Literal["tfds", "shards", "table", "folder"]
    place: str
    contents: Any = None


class NotPrepared(UsageError):
    """The name is in the catalogue of TFDS, but its files are not in `data_dir`."""


def tfds_root(data_dir: str | None) -> str:
    return listing.absolute(data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def locate(name: str, data_dir: str | None) -> Found:
    """Looks for a prepared TFDS set, then for a folder or a file in `data_dir`, then here."""
    root, match = tfds_root(data_dir), _TFDS_NAME.fullmatch(name)
    if match and (name == BUNDLED or listing.is_folder(f"{root}/{match[1]}")):
        from shiftjax.data.tfds import tfds_build, tfds_sets

        if not (builder := tfds_sets.find_prepared(name, root)) and name == BUNDLED:
            tfds_build.unpack_bundled(root)
            builder = tfds_sets.find_prepared(name, root)
        if builder:
            return Found("tfds", name, builder)

    places = list(dict.fromkeys([listing.absolute(name, data_dir), listing.absolute(name)]))
    folders = list(filter(listing.is_folder, places))
    if label_tables.is_table(name) and not folders:
        if path := next((x for x in places if listing.filesystem(x).isfile(x)), None):
            return Found("table", path)
        raise UsageError(f"There is no file {' or '.join(places)}.")
    if name.lower().endswith((".xlsx", ".xls", ".ods")):
        raise UsageError(f"{name} is a spreadsheet. Save it as CSV, and give that file.")
    for folder in folders:
        if found := _contents(folder):
            return found

    absent = f"folder {' or '.join(places)}"
    if match:
        from shiftjax.data.tfds import tfds_sets

        if match[1] in (known := tfds_sets.known_names()):
            run = "shiftjax prepare {} --data_dir={}" if data_dir else "shiftjax prepare {}"
            command = run.format(name, shlex.quote(root))
            raise NotPrepared(
                f"{name} is not prepared in {root}. Run `{command}`, or set `data_dir`."
            )
        if not folders:
            mistake = unknown("data set", name, [BUNDLED, *known], listed=[BUNDLED, "cifar10"])
            raise UsageError(f"{mistake} Nor is there a {absent}.")
    if folders:
        raise UsageError(
            f"{folders[0]} has no images. These are read: {' '.join(listing.EXTENSIONS)}."
        )
    raise UsageError(f"There is no {absent}. Name a folder of images or a TFDS set.")


def _contents(folder: str) -> Found | None:
    tree = listing.list_tree(folder)
    described = sorted(x for x in tree if {"dataset_info.json", "features.json"} <= set(tree[x]))
    if described := [x for x in described if not tfrecord_sets.INCOMPLETE.search(x)]:
        from shiftjax.data.tfds import tfds_sets

        if len(described) > 1:
            raise UsageError(
                f"{folder} holds {len(described)} TFDS sets. Name one, such as "
                f"{folder}/{described[-1]}."
            )
        return Found("tfds", folder, tfds_sets.from_folder(f"{folder}/{described[0]}".rstrip("/")))
    if names := tfrecord_sets.shard_names(tree):
        return Found("shards", folder, names)
    has_images = any(listing.is_image(name) for names in tree.values() for name in names)
    return Found("folder", folder, tree) if has_images else None
