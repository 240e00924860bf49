"""The exchanges between devices in a compiled program."""

import math
import re
from typing import NamedTuple

_KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute|collective-broadcast"
# An asynchronous one is counted at its end, whose result is only what arrived.
_INSTRUCTION = re.compile(rf" = (.+?) ({_KINDS})(?:-done)?\((?:.*channel_id=(\d+))?")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]")


class Collective(NamedTuple):
    """One exchange, with the size of its result on each device and the largest array in it."""

    kind: str
    bytes: int
    largest: str


def find_collectives(program: str) -> list[Collective]:
    """Reads them from `Compiled.as_text()`. One inside a loop is listed once.

    Example:
        >>> find_collectives("%x = (f32[4,8]{1,0}, bf16[2]{0}) all-reduce(%a, %b), channel_id=1")
        [Collective(kind='all-reduce', bytes=132, largest='f32[4,8]')]
    """
    found = {}
    for number, (result, kind, channel) in enumerate(_INSTRUCTION.findall(program)):
        arrays = [(_bytes(array), array[0]) for array in _ARRAY.finditer(result)]
        collective = Collective(kind, sum(size for size, _ in arrays), max(arrays)[1])
        # A TPU spreads one exchange over several fusions, which all repeat it.
        found[channel or number, collective] = collective
    return list(found.values())


def _bytes(array: re.Match[str]) -> int:
    return int(array[2] or 8) * math.prod(int(n) for n in array[3].split(",") if n) // 8
