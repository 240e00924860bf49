"""An audit as one HTML page, and its tables as text.

The page is built as a tree, so that the name of a file or a class can only ever be text.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import PurePath
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from PIL import Image

from shiftjax.evaluation.measures import Case

# Rows of text, the first of which has the heads.
Table = Sequence[Sequence[str]]

# These columns are set to the left, as single numbers are not.
_PROSE = {"", "Figure", "Field", "Forecast", "95% interval", "Meaning"}
_PROSE |= {"True class", "Most often taken for"}
_ONLY_ITSELF = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_LARGEST_PICTURE = 448
_MOST_CLASSES = 20
_GRID = (
    " The square has a cell for each shift, with the unshifted image in the middle. It runs from "
    "dark (probability 0) to yellow (1)."
)


def as_text(table: Table) -> str:
    forms = [
        f"{'<' if column[0] in _PROSE else '>'}{max(map(len, column))}"
        for column in zip(*table, strict=True)
    ]
    return "\n".join("   ".join(map(format, row, forms)).rstrip() for row in table)


def page(
    content: Element, summary: str, circumstances: Mapping[str, Any], *, is_comparison: bool
) -> str:
    """Returns the page round some content. It has no scripts and loads nothing."""
    root = Element("html", lang="en")
    title = _title(circumstances) + ", against its baseline" * is_comparison
    head, body = add(root, "head"), add(root, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _ONLY_ITSELF})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", title)
    add(head, "style", (resources.files(__package__) / "report.css").read_text())

    add(body, "h1", title)
    add(body, "p", summary)
    for remark in circumstances.get("remarks", ()):
        add(body, "p", remark, "remark")
    body.extend(content)
    add(body, "h2", "Circumstances")
    _add_circumstances(body, circumstances)
    return f"<!DOCTYPE html>\n{tostring(root, 'unicode', 'html')}\n"


def _title(known: Mapping[str, Any]) -> str:
    """Names the source, the options that set it apart, and the data."""
    title = "Shift audit"
    if source := known.get("source") or known.get("model"):
        title += f" of {_short(source)}"
    if data := known.get("data"):
        title += f" on {_short(data)}"
    usual = {"frame": None, "views": 1, "shifts": "whole"}
    actual = {**known.get("options", {}), **known}
    options = {key: actual[key] for key in usual if actual.get(key, usual[key]) != usual[key]}
    if options := {**known.get("given_options", {}), **options}:
        title += f", with {_listed(options)}"
    return title


def _short(name: str) -> str:
    path = PurePath(name)
    return path.name if path.is_absolute() and path.name else name


def _listed(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={x}" for name, x in options.items())


def add_table(body: Element, heads: Sequence[str], *rows: Sequence[str]) -> None:
    table = add(body, "table")
    for tag, texts in [("th", heads), *(("td", row) for row in rows)]:
        row = add(table, "tr")
        for head, text in zip(heads, texts, strict=True):
            add(row, tag, text, "" if head in _PROSE else "number")


def add_classes(
    body: Element, class_accuracy: Mapping[str, float], confusion: Mapping[str, Mapping[str, int]]
) -> None:
    """The confusion matrix, or for many classes the commonest mistake of the least accurate."""
    add(body, "h2", "By class")
    names = list(dict.fromkeys([*confusion, *(x for row in confusion.values() for x in row)]))
    if len(names) > _MOST_CLASSES:
        add(body, "p", "The least accurate classes. audit.json has the whole matrix.", "note")
        rows = []
        for name in sorted(confusion, key=class_accuracy.__getitem__)[:_MOST_CLASSES]:
            mistakes = {x: n for x, n in confusion[name].items() if x != name}
            commonest = max(mistakes, key=mistakes.__getitem__, default="")
            rows.append((name, f"{class_accuracy[name]:.1f}", commonest))
        add_table(body, ("True class", "Accuracy", "Most often taken for"), *rows)
        return
    add(body, "p", "Each row gives the percentages of a class that got each label.", "note")
    table = add(body, "table", style="matrix")
    heads = add(table, "tr")
    for name in ("", *names):
        add(add(heads, "th"), "span", name)
    for name, counts in confusion.items():
        add(row := add(table, "tr"), "th", name)
        for other in names:
            share = counts.get(other, 0) / sum(counts.values())
            cell = add(row, "td", f"{100 * share:.1f}" if share else "")
            colour = "46 160 67" if other == name else "229 83 75"
            cell.set("style", f"background: rgb({colour} / {0.7 * share**0.5:.2f})")


def add_cases(body: Element, cases: Sequence[Case], heading: str) -> None:
    if not cases:
        return
    add(body, "h2", heading)
    note = f"{cases[0].note} A shift is in pixels, down and to the right."
    add(body, "p", note + _GRID * (cases[0].probabilities is not None), "note")
    cards = add(body, "div", style="cards")
    for case in cases:
        _add_case(add(cards, "article"), case)


def _add_case(card: Element, case: Case) -> None:
    add(card, "h3", case.name)
    if case.truth is not None:
        add(add(card, "p", "True class: "), "bdi", case.truth)
    if "label" not in case.views[0] and len(case.pictures) == len(case.views):
        add(card, "p", f"Distance: {case.instability:.3g}")
    if case.crop:
        text = "Unshifted, the crop starts at row {offset[0]}, column {offset[1]}. Radius: {radius}"
        add(card, "p", text.format(**case.crop), "note")
    row = add(card, "div", style="views")
    for view, pixels in zip(case.views, case.pictures, strict=False):
        caption = _add_picture(row, pixels, "Shift {:+g}, {:+g}".format(*view["shift"]))
        if "label" in view:
            verdict = "" if case.truth is None else ("wrong", "right")[view["label"] == case.truth]
            add(caption, "bdi", view["label"], f"label {verdict}")
            add(caption, "span", f"{view['probability']:.0%}")
    for pixels in case.pictures[len(case.views) :]:
        _add_picture(row, pixels, f"{case.instability:.1%} changed")
    if case.probabilities is not None:
        from matplotlib import colormaps  # slow to import

        colours = colormaps["viridis"](case.probabilities, bytes=True)[..., :3]
        whose = "unshifted label" if case.truth is None else "true class"
        caption = _add_picture(row, colours, f"P({whose})")
        add(caption, "div", f"{case.probabilities.min():.0%} to {case.probabilities.max():.0%}")


def _add_picture(parent: Element, pixels: np.ndarray, caption: str) -> Element:
    """Returns the caption, for more to be said in it."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    image.save(file, "PNG")
    picture = add_png(figure := add(parent, "figure"), file.getvalue(), caption)
    if max(image.size) <= 64:
        picture.set("class", "blocky")
    return add(figure, "figcaption", caption)


def add_png(parent: Element, png: bytes, caption: str) -> Element:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return SubElement(parent, "img", src=source, alt=caption)


def _add_circumstances(body: Element, circumstances: Mapping[str, Any]) -> None:
    terms = add(body, "dl")
    for key, value in circumstances.items():
        if isinstance(value, Mapping):
            value = _listed(value) or "none"
        if key != "remarks":
            add(terms, "dt", key)
            add(terms, "dd", str(value))


def add(parent: Element, tag: str, text: str | None = None, style: str = "") -> Element:
    element = SubElement(parent, tag, {"class": style} if style else {})
    element.text = text
    return element
