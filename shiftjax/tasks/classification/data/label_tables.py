"""Labels in a CSV file, as spreadsheets save it, for the images in and below its folder."""

import collections
import csv
import io
import posixpath
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shiftjax.data import listing, splits
from shiftjax.data.source import FileRecords, Source, composed, fingerprint
from shiftjax.data.training_files import left_out
from shiftjax.errors import UsageError, unknown

# The `split_column` of a table that is to be read as if it had no splits.
NO_SPLITS = "ignore"

_DELIMITERS = ",;\t|"
_LABEL_HEADS = ("label", "labels", "class", "category", "target")
_SPLIT_HEADS = ("split", "set", "subset", "partition")
# The rows that tell which column names the images.
_PROBED = 200
# A column with more values holds captions or classes, even if some speak of trains and tests.
_MOST_SPLITS = 10

# The cells of each line, by its number. All have the same length.
Rows = dict[int, list[str]]


class LabelOptions(NamedTuple):
    """How labelled images are read, where that is given. The manual explains each setting's key.

    If `literal`, every image of a class is an example and every label a class, and splits are only
    where they are plainly named.
    """

    label_column: str | None = None
    split_column: str | None = None
    encoding: str | None = None
    literal: bool | None = None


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
        name = posixpath.normpath(cell.replace("\\", "/"))
        # A path from another machine's root is known by its longest end that exists here.
        parts = name.split("/") if re.match(r"/|\w:/|\.\./", name) else [name]
        ends = ("/".join(parts[i:]) for i in range(len(parts)))
        found = next((self._by_end[end] for end in ends if end in self._by_end), [])
        if not found:  # a path from a folder further up
            inner = (name.split("/", i)[-1] for i in range(1, name.count("/") + 1))
            found = [x for end in inner for x in self._by_end.get(end, ()) if x == end][:1]
        return [x for x in found if name in (x, posixpath.splitext(x)[0])] or found

    def only(self, cell: str, split: str, where: str) -> str:
        """Competitions number the images in train/ and test/ alike, so the `split` may decide."""
        found = self.named(cell)
        for word in (re.split("[^a-z]", split)[0], splits.kind_of(split)) if found[1:] else ():
            found = [x for x in found if word and x.lower().startswith(word) and "/" in x] or found
        if len(found) == 1:
            return found[0]
        which = "is no image in or below that folder. Mend or remove the line."
        if found:
            which = f"could be {' or '.join(sorted(found)[:2])}. Give its path."
        raise UsageError(f"{where} names {cell!r}, which {which}")


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def open_table(
    path: str, wanted: Sequence[str] | None, given: LabelOptions
) -> tuple[list[Source], list[str]]:
    """Opens splits of a table, with remarks. None is its test split, or all if it has no splits."""
    root, stem = posixpath.split(posixpath.splitext(path)[0])
    images = _Images(root)
    table, file = _read(path, listing.read_text(path, given.encoding), images)
    heads, rows = _under_header(path, table, file, images, given.literal)
    label, split = _columns(path, heads, rows, given, may_ask=bool(wanted))
    # Someone who writes both Train and train means one split.
    spellings = {x[split].lower(): x[split] for x in rows.values()} if split is not None else {}

    found: dict[str, tuple[str, str, int]] = {}
    for line, row in ((line, row) for line, row in rows.items() if row[label]):
        part = "" if split is None else row[split].lower()
        if split is not None and not part:
            raise UsageError(f"Line {line} of {path} has no {heads[split]}.")
        name = images.only(row[file], part or stem.lower(), f"Line {line} of {path}")
        part = part if splits.is_word(part) else spellings.get(part, "")
        if (earlier := found.setdefault(name, (part, row[label], line)))[:2] != (part, row[label]):
            raise UsageError(
                f"Lines {earlier[2]} and {line} of {path} disagree about {name}. Give each image "
                "one label and one split."
            )
    class_names = sorted({name for _, name, _ in found.values()})
    if not given.literal:
        _check_names(path, class_names, "label")
        _check_names(path, spellings, "split")
        if len(wanted or ()) > 1:  # a model that is only measured has its classes
            _check_classes(path, class_names)
    listing.check_heic(f"{root}/{name}" for name in found)

    numbers = {name: i for i, name in enumerate(class_names)}
    files: splits.Groups = collections.defaultdict(list)
    for name in sorted(found, key=composed):  # so that sorting the table changes nothing
        files[found[name][0] or "train"].append(name)
    if split is None and not (given.split_column or given.literal):
        within = splits.implied(files["train"])
        classes = [{found[x][1] for x in own} for own in within.values()]
        if sum(map(len, classes)) > len(class_names):  # or else folders such as valid are classes
            files = within
    labels = {part: np.array([numbers[found[x][1]] for x in own]) for part, own in files.items()}
    usual = "test" if len(files) > 1 or splits.stand_in("test", files) else splits.ALL
    choices, remarks = splits.choose_labelled(wanted or [usual], labels, path)
    sources = []
    for part, origin, indices in choices:
        names = [files[origin][i] for i in indices.tolist()]
        mark = fingerprint(len(names), [*class_names, *(f"{x} {found[x][1]}" for x in names)])
        records = FileRecords(root, names, labels[origin][indices])
        sources.append(Source(records, tuple(class_names), 3, part, mark, (), root, True))
    blank = [f"line {line}" for line, row in rows.items() if not row[label]]
    remarks += left_out("row(s) without a label", blank)
    remarks += left_out("unlabelled image(s)", sorted(set(images.paths) - found.keys()))
    remarks += left_out("column(s)", [x for i, x in heads.items() if i not in (label, split)])
    return sources, remarks


def _read(path: str, text: str, images: _Images) -> tuple[Rows, int]:
    """Takes the delimiter with which a column names the most images. Also returns that column."""
    tables, named, scores = {x: _rows(path, text, x) for x in _DELIMITERS}, {}, {}
    for delimiter, table in tables.items():
        columns = list(zip(*list(table.values())[:_PROBED], strict=True))
        for i, column in enumerate(columns if len(columns) > 1 else ()):
            named[delimiter, i] = found = [images.named(x)[:1] for x in column]
            if count := len({y for x in found for y in x}):
                scores[delimiter, i] = count, listing.is_image(column[-1])
    if not scores:
        raise UsageError(
            f"{path} needs a column of labels, and one that names images in or below its folder."
        )
    delimiter, file = best = max(scores, key=scores.__getitem__)
    for other in scores:
        if other[0] == delimiter and scores[other] == scores[best] and named[other] != named[best]:
            raise UsageError(
                f"Columns {file + 1} and {other[1] + 1} of {path} could both name the images. "
                "Remove the one that does not."
            )
    return tables[delimiter], file


def _under_header(
    path: str, table: Rows, file: int, images: _Images, literal: bool | None
) -> tuple[dict[int, str], Rows]:
    """Returns the headings or numbers of the columns beside `file`, and the rows of data."""
    rows = list(table.values())
    start = next(i for i, row in enumerate(rows) if images.named(row[file]))
    # Above the data stand titles of one cell and the header. A row that lacks its image is data.
    if {x.casefold() for x in rows[start - 1]}.isdisjoint(_LABEL_HEADS):
        start = next((i + 1 for i in range(start) if sum(map(bool, rows[i])) > 1), start)
    while start and _is_like(rows[start - 1][file], rows[start][file]):
        start -= 1
    head = rows[start - 1] if start else [str(i + 1) for i in range(len(rows[0]))]
    data, width = dict(list(table.items())[start:]), len(head)
    while not (literal or head[width - 1]) and width > 2:
        width -= 1
    if long := next((line for line, row in data.items() if any(row[width:])), None):
        raise UsageError(
            f"Line {long} of {path} has more cells than the header. Put quotes round a label that "
            "holds the separator, or give that column a heading."
        )
    # A column without a name under a header is the index that pandas writes.
    filled = (i for i, x in enumerate(head) if x and any(row[i] for row in data.values()))
    return {i: head[i] for i in filled if i != file}, data


def _rows(path: str, text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [" ".join(composed(x).split()) for x in row]) for row in reader]
    except csv.Error as error:
        raise UsageError(f"Cannot read line {reader.line_num} of {path}: {error}.") from None
    width = max((len(row) for _, row in rows), default=0)
    return {line: row + [""] * (width - len(row)) for line, row in rows if any(row)}


def _is_like(cell: str, name: str) -> bool:
    return listing.is_image(cell) or re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", name)


def _columns(
    path: str, heads: Mapping[int, str], rows: Rows, given: LabelOptions, may_ask: bool
) -> tuple[int, int | None]:
    """The labels' column and the splits'. If it `may_ask`, one that may hold splits is refused."""

    def find(setting: str, candidates: list[int]) -> list[int]:
        if (asked := getattr(given, setting)) is None:
            return candidates
        if not (found := [i for i, x in heads.items() if x == composed(asked)]):
            raise UsageError(
                f"{path}: {unknown('column', asked, heads.values())} Check `{setting}`."
            )
        return found

    if not heads:
        raise UsageError(f"{path} has no column of labels.")
    label = find("label_column", [i for i, x in heads.items() if x.casefold() in _LABEL_HEADS])
    others = [i for i in heads if [i] != label and len(heads) > 1]
    cells = {i: {row[i] for row in rows.values()} for i in others}
    split = [i for i in others if _are_splits(heads[i], cells[i], given.literal)]
    if given.split_column:
        split = [] if given.split_column == NO_SPLITS else find("split_column", split)
    elif not given.literal:
        unclear = [i for i in others if may_ask and not split and _may_head_splits(heads[i])]
        if unclear or len(split) > 1:
            raise UsageError(
                f"Does the column {heads[(split or unclear)[0]]!r} of {path} give the splits? Set "
                f"`split_column` to it and name its values in `splits`, or set it to {NO_SPLITS}."
            )
    free = [i for i in heads if i not in split[:1]]
    if len(label := [i for i in label if i in free] or free) != 1:
        raise UsageError(
            f"Which column of {path} holds the labels? Set `label_column` to one of: "
            f"{', '.join(heads[i] for i in free[:10])}."
        )
    return label[0], split[0] if split else None


def _are_splits(head: str, cells: set[str], literal: bool | None) -> bool:
    """Whether a column's cells name splits: all of them, or some if its heading says so."""
    is_headed = head.casefold() in _SPLIT_HEADS
    if literal:
        return (any if is_headed else all)(map(splits.LITERAL_WORD.match, cells))
    if any(map(listing.is_image, names := cells - {""})):
        return False
    are_usual = splits.are_apart(names) or splits.look_like_splits(names)
    are_named = (any if is_headed else all)(map(splits.word_in, names))
    return are_named or (are_usual and len(names) <= _MOST_SPLITS)


def _may_head_splits(head: str) -> bool:
    name = re.sub(r"^i[sn][_ ]?|[_ ]?(set|image)$", "", head.casefold())
    return splits.is_word(name) or bool(re.search("split|partition|hold_?out", name))


def _check_names(path: str, names: Collection[str], kind: str) -> None:
    """Raises for a label or a split that stands for none, or is another in a second spelling."""
    spellings: dict[str, str] = {}
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".,;")
        if re.fullmatch(r"#[A-Z/0]+[!?]?|#?(?i:n/a)|NaN|nan|NULL|null", name):
            raise UsageError(
                f"{path} has the {kind} {name!r}. Leave a missing {kind}'s cell empty."
            )
        if (other := spellings.setdefault(re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain), name)) != name:
            raise UsageError(
                f"{path} has the {kind}s {other!r} and {name!r}. Spell them alike if they are one, "
                "and further apart if they are two."
            )


def _check_classes(path: str, names: Sequence[str]) -> None:
    """Raises unless labels can be trained on. R writes NA where one is missing."""
    if len(names) < 2:
        raise UsageError(f"{path} has only the class {names[0]!r}. A classifier needs two or more.")
    faults = [f"the label {x!r}, which stands for none" for x in names if x == "NA"]
    for name in names:
        if len(parts := re.split("[ |;,]+", name)) > 1 and set(parts) <= set(names):
            faults.append(f"the label {name!r}, whose parts are labels too")
    if len(names) <= _MOST_SPLITS and splits.look_like_splits(names):
        faults.append(f"the labels {', '.join(names)}, which are splits")
    if faults:
        raise UsageError(
            f"{path} has {faults[0]}. Give an image only one class, or leave its cell empty. If "
            "the labels are classes as they stand, set `literal`."
        )
