"""Text files that people write: tables of labels and lists of names."""

from shiftjax.data import listing
from shiftjax.errors import UsageError

_REMEDY = "Save it as UTF-8, or name its `encoding`, such as cp1252, gbk or utf-16."


def read_text(path: str, encoding: str | None) -> str:
    """Decodes a file as UTF-8, with or without its mark, unless an `encoding` is named."""
    try:
        text: str = listing.filesystem(path).cat_file(path).decode(encoding or "utf-8")
    except LookupError:
        raise UsageError(f"Python knows no `encoding` named {encoding!r}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without its mark passes for UTF-8, but is full of zeros
        raise UsageError(f"{path} is not text in {encoding or 'UTF-8'}. {_REMEDY}")
    return text.removeprefix("\ufeff")
