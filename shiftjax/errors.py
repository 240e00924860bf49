"""The error for mistakes that the caller can fix, and help in wording it."""

import contextlib
import difflib
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from numbers import Integral, Real
from types import MappingProxyType


class UsageError(ValueError):
    """Bad input, with what was expected, in one line. The commands print it without a traceback.

    Example:
        >>> from shiftjax.layers import GridPolicy
        >>> GridPolicy(boundary="opne")
        Traceback (most recent call last):
        shiftjax.errors.UsageError: Unknown boundary 'opne'. Did you mean 'open'?
    """


class Preempted(BaseException):
    """What `train` raises after SIGTERM, once it has saved. The same call resumes the run.

    Example:
        >>> issubclass(Preempted, Exception)  # like KeyboardInterrupt
        False
    """

    exit_status = 75  # EX_TEMPFAIL: try again


def unknown(
    kind: str, name: object, valid: Iterable[str], *, listed: Iterable[str] | None = None
) -> UsageError:
    """Returns the error for a mistyped name, which offers the nearest valid ones.

    If none is near it offers them all, or those in `listed`.
    """
    valid = list(valid)
    if nearest := difflib.get_close_matches(str(name), valid, n=3):
        hint = f"Did you mean {' or '.join(map(repr, nearest))}?"
    else:
        hint = f"Choose from: {', '.join(listed or valid)}."
    return UsageError(f"Unknown {kind} {name!r}. {hint}")


_SPELLINGS: ContextVar[Mapping[str, str]] = ContextVar("spellings", default=MappingProxyType({}))


@contextlib.contextmanager
def settings_spelled(spellings: Mapping[str, str]) -> Iterator[None]:
    """Words the messages inside for a caller's users: a `setting` becomes its flag or its key."""
    outer = _SPELLINGS.set({**spellings, **_SPELLINGS.get()})  # the outer is nearer the user
    try:
        yield
    except UsageError as error:
        error.args = (spelled(str(error)),)
        raise
    finally:
        _SPELLINGS.reset(outer)


def spelled(text: str) -> str:
    return re.sub(r"`(\w+)`", lambda x: _SPELLINGS.get().get(x[1], x[0]), text)


def one_line(error: BaseException) -> str:
    """The start of another library's message, to give as a cause."""
    return " ".join(str(error).split())[:200]


def check_integer(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> None:
    """Raises unless `value` is a whole number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise UsageError(f"{name} can be at most {maximum:,}, got {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Raises unless `value` is True or False."""
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, got {value!r}.")


def check_fraction(name: str, value: object) -> None:
    """Raises unless `value` is a number in [0, 1)."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < 1:
        raise UsageError(f"{name} must be a number from 0 to below 1, got {value!r}.")


def check_positive(name: str, value: object) -> None:
    """Raises unless `value` is a finite number above zero."""
    if isinstance(value, Integral) and int(value) > 1:  # JAX takes a whole number as an int32
        check_integer(name, value, maximum=2**31 - 1)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a positive number, got {value!r}.")
