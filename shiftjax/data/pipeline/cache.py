"""Decoded images, kept so that a set which fits in memory is decoded once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.data.pipeline import machine

_OVERHEAD = 2**10  # of the Python objects round an entry's pixels


class Cache:
    """Keeps every entry or, if they would not fit, none: a shuffled set seldom meets a part again.

    Args:
        count: The number of entries.
        expected: The bytes of a typical one.
        copies: The processes that each keep their own.
    """

    def __init__(self, count: int, expected: float, copies: int = 1) -> None:
        self._room = machine.memory() // copies
        self.keeps = count * (expected + _OVERHEAD) <= self._room
        self._entries: dict[int, Any] = {}

    def get(self, index: int, load: Callable[[int], Any]) -> Any:
        if index in self._entries:
            return self._entries[index]
        entry = load(index)
        if self.keeps and self._room > 0:  # the estimate may have been too low
            self._room -= bytes_of(entry) + _OVERHEAD
            self._entries[index] = entry
        return entry


def bytes_of(x: Any) -> int:
    """Those of the images and the arrays in an entry."""
    if isinstance(x, Image.Image):
        return x.width * x.height * (1 if x.mode == "L" else 4)
    if isinstance(x, tuple):
        return sum(map(bytes_of, x))
    x = getattr(x, "pixels", x)
    return x.nbytes if isinstance(x, np.ndarray) else 0
