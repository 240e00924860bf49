"""What a segmenter records of its masks."""

import dataclasses
from collections.abc import Sequence

Colour = int | Sequence[int]


@dataclasses.dataclass(frozen=True)
class Labels:
    """What the labels in a segmenter's training masks meant, and how files gave them.

    Attributes:
        values: The label of each class.
        ignored: The labels of pixels that belong to no class.
        colours: Labels with their colours or grey levels, as far as those are known.
        by_colour: Whether those colours give the labels, and not a file's values or indices.
        by_alpha: Whether a file with alpha is a stencil: one colour, drawn by its transparency.
            Here and in the next three, None leaves the question to each file.
        by_index: Whether a palette's indices are the labels, and not its grey levels.
        is_widened: Whether 16-bit colour holds 8-bit values that were scaled up.
        keeps_zero: Whether zero is a label, although a GeoTIFF calls it nodata.
        nodata_is_label: The same for any nodata value, if that was stated.
        mask_orientation: Whether masks were drawn on `"upright"` photos or on `"stored"` pixels.
    """

    values: tuple[int, ...] = ()
    ignored: tuple[int, ...] = ()
    colours: tuple[tuple[int, Colour], ...] = ()
    by_colour: bool = False
    by_alpha: bool | None = None
    by_index: bool | None = None
    is_widened: bool | None = None
    keeps_zero: bool | None = None
    nodata_is_label: bool | None = None
    mask_orientation: str | None = None
