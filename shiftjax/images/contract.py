"""What a model takes its pixels to mean, and the one check that an image means the same."""

import dataclasses
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.images.bands import KINDS, Bands
from shiftjax.images.files import OtherPixels

# What a user can say of the files, and the differences that `accept` may name.
SETTINGS = ("bits", "fill_value", "accept")
DIFFERENCES = ("bands", "kind", "values", "resize", "crop", "normalisation", "steps")

USUAL_FILLS = np.array(
    [
        *(-999, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768, -9.99e8, -9.99e33),
        *(1e20, -1e20, 1e30, -1e30, -1e34, 1e35, 1e36, np.finfo("f").min, np.finfo("f").max),
    ],
    np.float32,
)
_ALWAYS_FILL = 1e30  # tools round the largest float in many ways
# Reflectances overshoot 0 and 1 a little. No set of them has a mean near that of counts.
_UNIT_RANGE, _LEAST_MEAN_OF_COUNTS = (-0.25, 2), 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contract:
    """The part of a preprocessing that says which images it takes.

    Attributes:
        raw: None reads files as photos. `"8-bit"`, `"integer"` or `"float"` reads every band as it
            is stored, in numbers of that kind.
        bits: How many a photo fills of a 16-bit file. None refuses a file that may fill fewer.
        fill_value: The number that marks a raw image's missing pixels, if its file does not say.
        value_range: The least and the greatest value of the raw training images.
        assumed: Where it may differ from a published checkpoint's processor, of `"resize"`,
            `"crop"`, `"normalisation"` and `"steps"`. An image that this affects is refused.
        accept: The `DIFFERENCES` that are not refused.
    """

    raw: str | None = None
    bits: int | None = None
    fill_value: float | None = None
    value_range: tuple[float, float] | None = None
    assumed: tuple[str, ...] = ()
    accept: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.raw not in (None, *KINDS):
            raise unknown("raw", self.raw, KINDS)
        if self.bits is not None:
            check_integer("`bits`", self.bits, minimum=8, maximum=16)
        if not (self.fill_value is None or is_finite(self.fill_value)):
            raise UsageError(f"`fill_value` must be a number, got {self.fill_value!r}.")
        if (ends := self.value_range) is not None:
            if not (isinstance(ends, tuple | list) and [*map(is_finite, ends)] == [True] * 2):
                raise UsageError(f"value_range must be two numbers, got {ends!r}.")
            object.__setattr__(self, "value_range", tuple(map(float, ends)))
        for name in ("assumed", "accept"):
            object.__setattr__(self, name, differences_in(getattr(self, name)))

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Takes those of `SETTINGS` that are given, and raises for one that would do nothing."""
        given = {key: x for key in SETTINGS if (x := settings.get(key)) is not None}
        if "bits" in given and self.raw:
            raise UsageError("`bits` is for photos, and this model reads raw images.")
        if "fill_value" in given and not self.raw:
            raise UsageError("`fill_value` is for raw images, and this model reads photos.")
        given["accept"] = (*self.accept, *differences_in(given.get("accept", ())))
        return dataclasses.replace(self, **given)

    def refuse(self, difference: str, cause: str, error: type[UsageError] = OtherPixels) -> None:
        """Raises unless the difference is accepted."""
        if difference not in self.accept:
            raise error(f"{cause} To use it as it is, set `accept` to {difference}.")

    def in_8_bits(self, deep: Bands, upper: Image.Image) -> Image.Image:
        """Returns the photo in an image of 16 bits, given that of its `upper` 8."""
        peak = peak_of(deep)
        if self.bits is None and is_dim(peak):
            self.refuse(
                "values",
                f"Its 16-bit values reach only {peak}, so as a photo it would be nearly black. Set "
                "`bits` to the number that the camera fills, such as 12.",
            )
        if self.bits in (None, 16):
            return upper
        if peak >> self.bits:
            self.refuse("values", f"Its values reach {peak}, and `bits` is {self.bits}.")
        is_colour = upper.mode == "RGB" and deep.pixels.shape[2] >= 3
        levels = deep.pixels[..., slice(3) if is_colour else 0] >> self.bits - 8
        return Image.fromarray(levels.clip(max=255).astype(np.uint8))

    def values(self, bands: Bands, mean: Sequence[float]) -> np.ndarray:
        """Returns a raw image as float32 with NaN where it is missing, or raises if it differs."""
        values = bands.values(len(mean), bands.kind if "kind" in self.accept else str(self.raw))
        if self.fill_value is not None:
            with np.errstate(over="ignore"):
                values[values == np.float32(self.fill_value)] = np.nan
        least, greatest = (x.reduce(values, axis=None) for x in (np.fmin, np.fmax))
        for end in (least, greatest):
            if _is_fill(end, values):
                cause = f"It reaches exactly {end!s}. If that marks what is missing, give it as"
                self.refuse("values", f"{cause} `fill_value`.")

        found = f"Its values run from {least:g} to {greatest:g}, and those of training"
        is_unit = bands.kind == "float" and _UNIT_RANGE[0] <= least < greatest <= _UNIT_RANGE[1]
        if is_unit and (typical := np.median(mean)) > _LEAST_MEAN_OF_COUNTS:
            self.refuse("values", f"{found} were near {typical:g}. Convert it to their units.")
        if self.value_range:
            low, high = self.value_range
            # A glint or a cloud may outshine all training images, but not by far in most pixels.
            far = np.count_nonzero((values < 2 * low - high) | (values > 2 * high - low))
            if low < high and far and 2 * far > np.isfinite(values).sum():
                cause = f"{found} from {low:g} to {high:g}. Convert it to their units."
                self.refuse("values", cause)
        return values

    def filled(self, bands: Bands, mean: Sequence[float]) -> Bands:
        """Returns the `values`, with each band's mean for those that are missing."""
        values = self.values(bands, mean)
        if (is_missing := np.isnan(values)).any():
            warnings.warn("Missing pixels are given their band's mean.", stacklevel=1)
            values = np.where(is_missing, np.array(mean, np.float32), values)
        return Bands(values, str(self.raw))


def differences_in(names: Any) -> tuple[str, ...]:
    """Takes a list of `DIFFERENCES`, or their names between commas."""
    names = names if isinstance(names, tuple | list) else re.findall(r"\w+", str(names))
    for name in names:
        if name not in DIFFERENCES:
            raise UsageError(f"{unknown('difference', name, DIFFERENCES)} Check `accept`.")
    return tuple(dict.fromkeys(names))


def peak_of(deep: Bands) -> int:
    """The greatest value of a 16-bit photo, without the one that marks dead or missing pixels."""
    colours = deep.pixels[..., : 3 if deep.pixels.shape[2] >= 3 else 1]
    return int(colours.max(where=colours != 2**16 - 1, initial=0))


def is_dim(peak: int) -> bool:
    """Whether a photo may come from a sensor of 14 bits or fewer. Black is so at any depth."""
    return 0 < peak < 2**14


def is_finite(value: Any) -> bool:
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return bool(is_number and -1e300 < value < 1e300)


def _is_fill(end: np.float32, values: np.ndarray) -> bool:
    """A mark stands apart from the measurements, as the -999 of air in a CT scan does not."""
    if abs(end) >= _ALWAYS_FILL:
        return True
    return end in USUAL_FILLS and not np.any((values != end) & (abs(values - end) < abs(end) / 10))
