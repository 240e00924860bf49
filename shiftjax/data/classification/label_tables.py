"""Labels in a CSV file, as spreadsheets save it, for the images in and below its folder."""

import collections
import csv
import io
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

import charset_normalizer
import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.source import FileRecords, Source, composed, fingerprint
from shiftjax.errors import UsageError, unknown

_ENCODINGS, _DELIMITERS = ["utf_8", "utf_16", "cp1252"], ",;\t|"
_LABEL_HEADS = ("label", "labels", "class", "category", "target")
_SPLIT_HEADS = ("split", "set", "subset", "partition")
# The rows that tell which column names the images.
_PROBED = 200


class _Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def __call__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class _Images:
    """Finds images by any end of their path, with or without the extension."""

    def __init__(self, root: str) -> None:
        self.paths = listing.image_paths(listing.list_tree(root))
        self._by_end = collections.defaultdict(list)
        for path in self.paths:
            parts = " ".join(composed(path).split()).split("/")  # as cells are spaced
            for end in ("/".join(parts[i:]) for i in range(len(parts))):
                stem = posixpath.splitext(end)[0]
                # A spreadsheet drops the zeros before a number.
                for key in {end, stem, stem.lstrip("0") or "0" if stem.isdecimal() else stem}:
                    self._by_end[key].append(path)

    def named(self, cell: str) -> list[str]:
        name = posixpath.normpath(composed(cell).replace("\\", "/"))
        # A path from another machine's root is known by its longest end that exists here.
        parts = name.split("/") if re.match(r"/|\w:/|\.\./", name) else [name]
        ends = ("/".join(parts[i:]) for i in range(len(parts)))
        found = next((self._by_end[end] for end in ends if end in self._by_end), [])
        if not found:  # a path from a folder further up
            inner = (name.split("/", i)[-1] for i in range(1, name.count("/") + 1))
            found = [x for end in inner for x in self._by_end.get(end, ()) if x == end][:1]
        return [x for x in found if name in (x, posixpath.splitext(x)[0])] or found


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def open_table(
    path: str, wanted: Sequence[str] | None, label_column: str | None
) -> tuple[list[Source], list[str]]:
    """Opens splits of a table, with remarks. None is its test split, or all if it has no splits."""
    root = posixpath.dirname(path)
    images = _Images(root)
    head, rows, column = _read(path, images)
    heads = [composed(cell).casefold() for cell in head]
    split_column = _split_column(heads, rows, column)
    label = _label_column(path, head, rows, {column, split_column}, label_column)

    whole = "train" if wanted else "all"
    found: dict[str, tuple[str, str, int]] = {}
    for row in (row for row in rows if row(label)):
        split = whole if split_column is None else row(split_column).lower()
        if not split:
            raise UsageError(f"Line {row.line} of {path} has no {head[split_column or 0]}.")
        file = _file(path, row, column, images, split if split_column is not None else None)
        earlier = found.setdefault(file, (split, composed(row(label)), row.line))
        if earlier[:2] != (split, composed(row(label))):
            raise UsageError(
                f"Lines {earlier[2]} and {row.line} of {path} disagree about {file}. Give each "
                "image one label and one split."
            )
    class_names = sorted({name for _, name, _ in found.values()})
    _check_names(path, class_names)
    listing.check_heic(f"{root}/{file}" for file in found)

    numbers, files = {name: i for i, name in enumerate(class_names)}, collections.defaultdict(list)
    for file in sorted(found, key=composed):  # so that sorting the table changes nothing
        files[found[file][0]].append(file)
    labels = {split: np.array([numbers[found[x][1]] for x in own]) for split, own in files.items()}
    choices, remarks = splits.choose_labelled(
        wanted or ["all" if "all" in labels else "test"], labels, path
    )
    sources = []
    for split, origin, indices in choices:
        names = [files[origin][i] for i in indices.tolist()]
        mark = fingerprint(len(names), [*class_names, *(f"{x} {found[x][1]}" for x in names)])
        records = FileRecords(root, names, labels[origin][indices])
        sources.append(Source(records, tuple(class_names), 3, split, mark, (), root, True))
    if blank := [row.line for row in rows if not row(label)]:
        remarks.append(f"Left out {len(blank)} row(s) without a label, such as line {blank[0]}.")
    known = set(class_names)
    joined = (
        x for x in class_names if len(parts := re.split("[ |;]+", x)) > 1 and known >= set(parts)
    )
    if odd := next(joined, None) or ("NA" if "NA" in known else None):
        remarks.append(f"The label {odd!r} is taken as one class of its own.")
    if unlisted := set(images.paths) - found.keys():
        remarks.append(f"Left out {len(unlisted)} unlabelled image(s), such as {min(unlisted)}.")
    return sources, remarks


def _read(path: str, images: _Images) -> tuple[Sequence[str], list[_Row], int]:
    """Returns the header, if there is one, the rows of data, and the column of the images."""
    data = listing.filesystem(path).cat_file(path)
    text = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise UsageError(f"{path} is not a text file in a usual encoding. Save it as CSV UTF-8.")
    tables = {x: _rows(path, str(text), x) for x in _DELIMITERS}
    scores = {
        (delimiter, column): len({y for x in rows[:_PROBED] for y in images.named(x(column))[:1]})
        for delimiter, rows in tables.items()
        if (width := max((len(x.cells) for x in rows[:_PROBED]), default=0)) > 1
        for column in range(width)
    }
    if not (best := max(scores.values(), default=0)):
        raise UsageError(
            f"{path} needs a column of labels, and one that names images in or below its folder."
        )
    (delimiter, column), *others = sorted(
        (key for key, score in scores.items() if score == best),
        key=lambda key: not listing.is_image(tables[key[0]][-1](key[1])),
    )
    rows = tables[delimiter]
    for other in (x for own, x in others if own == delimiter):
        differs = any(images.named(x(other)) != images.named(x(column)) for x in rows[:_PROBED])
        if differs and listing.is_image(rows[-1](other)) == listing.is_image(rows[-1](column)):
            raise UsageError(
                f"Columns {column + 1} and {other + 1} of {path} could both name the images. "
                "Remove the one that does not."
            )
    start = next(i for i, row in enumerate(rows) if images.named(row(column)))
    # Above the data stand titles of one cell and the header. A row that lacks its image is data.
    headed = next(i for i, row in enumerate(rows) if sum(map(bool, row.cells)) > 1 or i == start)
    start = min(start, headed + 1)
    while start and _is_like(rows[start - 1](column), rows[start](column)):
        start -= 1
    return rows[start - 1].cells if start else (), rows[start:], column


def _rows(path: str, text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [" ".join(x.split()) for x in cells]) for cells in reader]
    except csv.Error as error:
        raise UsageError(f"Cannot read line {reader.line_num} of {path}: {error}.") from None
    return [row for row in rows if any(row.cells)]


def _is_like(cell: str, name: str) -> bool:
    return listing.is_image(cell) or re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", name)


def _split_column(heads: Sequence[str], rows: Sequence[_Row], images: int) -> int | None:
    """One that is headed as splits and names one, or that names nothing else beside the labels."""
    width = max(len(row.cells) for row in rows)
    for i in (i for i in range(width) if i != images):
        fits = [bool(splits.word_in(x)) for x in {row(i) for row in rows}]
        is_headed = i < len(heads) and heads[i] in _SPLIT_HEADS
        if (is_headed and any(fits)) or (all(fits) and width > 2):
            return i
    return None


def _label_column(
    path: str, head: Sequence[str], rows: Sequence[_Row], taken: set[int | None], asked: str | None
) -> int:
    width = max(len(row.cells) for row in rows)
    if head and (long := next((x for x in rows if any(x.cells[len(head) :])), None)):
        raise UsageError(
            f"Line {long.line} of {path} has more cells than the header. Put quotes round a label "
            "that holds the separator."
        )
    # A column without a name under a header is the index that pandas writes.
    titles = {i: head[i] if head else str(i + 1) for i in range(min(len(head) or width, width))}
    free = {i: x for i, x in titles.items() if x and i not in taken and any(y(i) for y in rows)}
    if asked is not None:
        if not (columns := [i for i, x in free.items() if composed(x) == composed(asked)]):
            raise UsageError(f"{path}: {unknown('column', asked, free.values())}")
    elif len(columns := list(free)) > 1:
        columns = [i for i, title in free.items() if title.casefold() in _LABEL_HEADS]
    if len(columns) == 1:
        return columns[0]
    if not free:
        raise UsageError(f"{path} has no column of labels.")
    raise UsageError(
        f"Which column of {path} holds the labels? Set `label_column` to one of: "
        f"{', '.join(list(free.values())[:10])}."
    )


def _file(path: str, row: _Row, column: int, images: _Images, split: str | None) -> str:
    found = images.named(row(column))
    # Competitions number the images in train/ and test/ alike, and name the table after one.
    hint = split or posixpath.splitext(posixpath.basename(path))[0].lower()
    if len(found) > 1:
        word = re.split("[^a-z]", hint)[0] or hint
        found = [x for x in found if x.lower().startswith(word) and "/" in x] or found
    if len(found) == 1:
        return found[0]
    where = f"Line {row.line} of {path} names {row(column)!r}"
    if found:
        raise UsageError(
            f"{where}, which could be {' or '.join(sorted(found)[:2])}. Give its path."
        )
    raise UsageError(
        f"{where}, which is no image in or below that folder. Mend or remove the line."
    )


def _check_names(path: str, names: Sequence[str]) -> None:
    if len(names) < 2:
        raise UsageError(f"{path} has only the class {names[0]!r}. A classifier needs two or more.")
    spellings: dict[str, str] = {}
    for name in names:
        if re.fullmatch(r"#[A-Z/0]+[!?]?|N/A|NaN|nan|NULL|null", name):
            raise UsageError(f"{path} has the label {name!r}. Leave a missing label's cell empty.")
        plain = re.sub(r"^(-?\d+)[.,]0+$", r"\1", name.casefold())
        if (other := spellings.setdefault(plain, name)) != name:
            raise UsageError(
                f"{path} has the labels {other!r} and {name!r}. Spell them alike if they are one "
                "class, and further apart if they are two."
            )
