"""Choosing a grid by trying every offset."""

import itertools
import math
from typing import NamedTuple


class Choice(NamedTuple):
    offset: tuple[int, int]
    margin: float  # The lead over the runner-up, relative to the winning score.


def grids(length, side, wraps):
    """Maps each offset along one axis to the positions of the cells that it is scored on."""

    def cell(start):
        return [(start + step) % length for step in range(side)]

    if wraps and length % side == 0:
        return {m: [cell(start) for start in range(m, length, side)] for m in range(side)}
    if wraps:
        # No grid closes on itself, so each offset stands for the cell it brings to the centre.
        return {m: [cell(m + length // 2)] for m in range(length)}

    inside = range(length - side + 1)
    cells = {
        m: [cell(start) for start in inside if (start - m) % side == 0]
        for m in range(-(side // 2), side - side // 2)
    }
    fewest = min(len(found) for found in cells.values())
    if fewest == 0:
        return {0: [cell(start) for start in inside]}
    return {m: found[:fewest] for m, found in cells.items()}


def choose(row_grids, column_grids, strength, criterion):
    """The argmax over offsets of the ℓ∞ ("peak") or ℓ2 norm of `strength(rows, columns)`."""
    scores = {}
    for m, n in itertools.product(row_grids, column_grids):
        strengths = [strength(*cell) for cell in itertools.product(row_grids[m], column_grids[n])]
        scores[m, n] = {"peak": max(strengths), "l2": math.hypot(*strengths)}[criterion]
    winner, *others = sorted(scores, key=scores.get, reverse=True)
    return Choice(winner, 1 - scores[others[0]] / scores[winner] if others else math.inf)
