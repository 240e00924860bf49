"""Finding and opening labelled images: TFDS sets, class folders, CSV files and TFRecord files.

TFDS is slow to import, so only its own sets do that.
"""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from shiftjax.data import listing
from shiftjax.data.source import BUNDLED, Source
from shiftjax.data.tfds import tfrecord_sets
from shiftjax.errors import UsageError, unknown
from shiftjax.log import say
from shiftjax.tasks.classification.data import class_folders, label_tables
from shiftjax.tasks.classification.data.label_tables import LabelOptions

_TFDS_NAME = re.compile(r"(\w+)(/[\w.+-]+)?(:[\d.*]+)?", re.ASCII)


class Found(NamedTuple):
    """A data set's `kind`, its `place`, and its builder, its shards' names or its listing."""

    kind: Literal["tfds", "shards", "table", "folder"]
    place: str
    contents: Any = None


class NotPrepared(UsageError):
    """The name is in the catalogue of TFDS, but its files are not in `data_dir`."""


def open_sources(
    name: str,
    splits: Sequence[str] | None,
    data_dir: str | None = None,
    options: LabelOptions | None = None,
) -> list[Source]:
    """Opens splits together, so that they have the same classes and share no images unawares.

    It says on stderr what was found, held out and left out.

    Args:
        name: A prepared TFDS set, a folder or a CSV file. The bundled set is prepared on first use.
        splits: Names such as `train`, or slices such as `train[:90%]`. None is the test or
            validation split, or all of a set that has no splits. Such a folder needs no classes.
        data_dir: Where TFDS sets lie, and where a relative folder is looked for first.
        options: How its labels are read.
    """
    (kind, where, contents), options = locate(name, data_dir), options or LabelOptions()
    given = [key for key, x in options._asdict().items() if x is not None and key != "literal"]
    wanted = splits or ["test"]
    if kind == "table":
        sources, remarks = label_tables.open_table(where, splits, options)
    elif given and not options.literal:
        raise UsageError(f"`{given[0]}` is for a CSV file. Give that file as `name`, not {name}.")
    elif kind == "tfds":
        from shiftjax.data.tfds import tfds_sets

        sources, remarks = tfds_sets.open_set(contents, wanted)
        if not remarks:  # it is just what was asked for
            return sources
    elif kind == "shards":
        sources, remarks = tfrecord_sets.open_shards(where, contents, wanted, options.literal)
    else:
        sources, remarks = class_folders.open_folder(where, contents, splits, options.literal)
    counts = " and ".join(dict.fromkeys(f"{len(x.records)} {x.split}" for x in sources))
    classes = f" of {len(sources[0].class_names)} classes" * bool(sources[0].class_names)
    summary = f"Found {counts.removesuffix(' all')} images{classes} in {where}."
    say(" ".join([summary, *dict.fromkeys(remarks)]))
    return sources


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
