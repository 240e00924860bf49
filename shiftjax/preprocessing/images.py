"""From an image to a model's input, the same way in training and after it."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from PIL import Image

from shiftjax import limits
from shiftjax.errors import UsageError, check_integer, check_positive, unknown
from shiftjax.images import Bands, Decoded, Encoded, as_bands, as_image, cut, read_image
from shiftjax.images.bands import bands_in, is_deep
from shiftjax.images.contract import Contract, is_finite
from shiftjax.images.files import first_bytes, opened
from shiftjax.ops.arrays import Pair, as_pair, as_side
from shiftjax.ops.crops import view_side

_ROUNDINGS: dict[str, Callable[[float], int]] = {"down": int, "even": round}
_INTERPOLATIONS = tuple(method.name.lower() for method in Image.Resampling)


class Part(NamedTuple):
    """The part of an image that a model sees. All pairs are rows first."""

    scaled: Pair  # the size that the whole image is scaled to
    start: Pair  # where the part starts in the scaled image
    size: Pair
    corner: Pair  # where the model's input starts in the part, beyond which lies the background

    def of(self, image: Decoded, resampling: Image.Resampling) -> Decoded:
        if self.scaled != image.size[::-1]:
            image = image.resize(self.scaled[::-1], resampling)
        (top, left), (height, width) = self.start, self.size
        is_whole = self.size == self.scaled
        return image if is_whole else image.crop((left, top, left + width, top + height))


class Pixels(Contract):
    """What both preprocessings know: how files are read, and what their values mean."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    framed = False
    takes_images: ClassVar = True

    @property
    def background(self) -> tuple[Any, ...]:
        """The mean as a pixel of a decoded image."""
        if self.raw:
            return self.mean
        return tuple(min(max(round(255 * mean), 0), 255) for mean in self.mean)

    @property
    def resampling(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]

    def read(
        self, source: Encoded, *, name: str | None = None, at_least: int | None = None
    ) -> Decoded:
        """Decodes a file as this model needs it. `images.read_image` explains the arguments."""
        if not self.raw:
            return read_image(
                source, name=name, at_least=at_least, background=self.background, contract=self
            )
        with opened(source, name=name) as file:
            return self.filled(bands_in(file), self.mean)

    def decoded(self, image: Any) -> Decoded:
        """Takes a path, a Pillow image or an array to the model's channels."""
        if getattr(image, "mode", "") in ("RGB", "RGBA") and is_deep(image) and not image.tell():
            image = first_bytes(image.fp, -1)  # Pillow would load only the upper 8 bits of colours
        if isinstance(image, str | os.PathLike | bytes):
            image = self.read(image)
        elif self.raw:
            image = self.filled(as_bands(image), self.mean)
        return image if self.raw else in_channels(as_image(image, self), len(self.mean))

    def wrapped(self, pixels: np.ndarray) -> Decoded:
        """Takes an array that was cut from a decoded image back to one."""
        return Bands(pixels, self.raw) if self.raw else in_channels(pixels, len(self.mean))

    def with_size(self, image_size: Any) -> Self:
        return dataclasses.replace(self, image_size=image_size)  # type: ignore[call-arg]

    def with_channels(self, count: int | None) -> Self:
        """Each new channel is normalised as the old ones were on average."""
        if count is None or count == len(self.mean):
            return self
        check_integer("channels", count, maximum=limits.CHANNELS)
        raw, scale = self.raw, 1
        if not raw and count not in (1, 3):  # no photo has them
            raw, scale = "8-bit", 255
        mean, std = ((scale * float(np.mean(x)),) * count for x in (self.mean, self.std))
        return dataclasses.replace(self, mean=mean, std=std, raw=raw)  # type: ignore[call-arg]

    def _check_assumptions(self, size: Pair, trained: Pair) -> None:
        """Raises if the checkpoint's own processor might treat an image of this size otherwise."""
        sizes = f"An image is {size[0]}×{size[1]}, and the model takes {trained[0]}×{trained[1]}."
        causes = {
            "normalisation": "The checkpoint has no preprocessor_config.json, and its family has "
            f"several normalisations. Save its processor beside it, or a mean of {self.mean[0]:g} "
            f"and a std of {self.std[0]:g} are a guess.",
            "steps": "The checkpoint's processor is of an unknown class, or it pads, swaps "
            "channels or limits the longest edge. Only its resizing, cropping and normalising "
            "are followed.",
        }
        if tuple(size) != trained:
            causes["resize"] = f"{sizes} Its processor does not say how to scale or crop it."
        if size[0] * trained[1] != size[1] * trained[0]:
            causes["crop"] = f"{sizes} Its processor keeps the ends that would be cut off here."
        for step in filter(causes.get, self.assumed):
            self.refuse(step, causes[step], UsageError)  # no fault of a file, so none is skipped

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mean", "std"):
            values = getattr(self, name)
            values = values.tolist() if hasattr(values, "tolist") else values
            if not (isinstance(values, tuple | list) and values and all(map(is_finite, values))):
                raise UsageError(f"{name} must list a number for each channel, got {values!r}.")
            object.__setattr__(self, name, tuple(map(float, values)))
        check_integer("The number of channels", len(self.mean), maximum=limits.CHANNELS)
        if len(self.std) not in (1, len(self.mean)):
            raise UsageError(f"mean has {len(self.mean)} channel(s), but std has {len(self.std)}.")
        for deviation in self.std:
            check_positive("std", deviation)
        if self.interpolation not in _INTERPOLATIONS:
            raise unknown("interpolation", self.interpolation, _INTERPOLATIONS)
        for name in ("enlarge", "keep_aspect", "framed"):
            if (value := getattr(self, name, False)) not in (True, False):
                raise UsageError(f"{name} must be True or False, got {value!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessing(Pixels):
    """Fits an image to a model's size and normalises it.

    `images.contract.Contract` explains the attributes that say which images it takes. For raw
    images `mean` and `std` are in the files' own units.

    Attributes:
        image_size: The side of the square that the model was trained on, or a height and a width.
        enlarge: Whether a smaller image is scaled up. Otherwise it is centred on the background.
        mean: The mean of each channel on a scale of 0 to 1: one for grey, three for RGB. It is
            also the colour of the background, which therefore normalises to zero.
        std: The standard deviation of each channel, on the same scale.
        keep_aspect: Whether scaling keeps the proportions. Otherwise it stretches to fit.
        crop_fraction: The share of the scaled image's short side that the central crop keeps.
        crop_rounding: How the crop halves an odd margin: `"down"` as transformers does, or to
            `"even"` as timm does.
        interpolation: The name of a Pillow filter, such as `"bilinear"`.
        framed: Whether the result has a margin for the crop frame to spend: it is 256 pixels a side
            for an `image_size` of 224.

    Example:
        >>> preprocess = Preprocessing(image_size=32, enlarge=False, mean=(0.0,), std=(0.5,))
        >>> x = preprocess(np.full((28, 28), 255, np.uint8))
        >>> x.shape, x[0, 0].item(), x[2, 2].item()
        ((32, 32, 1), 0.0, 2.0)
    """

    image_size: int | Pair
    enlarge: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    keep_aspect: bool = True
    crop_fraction: float = 1.0
    crop_rounding: str = "down"
    interpolation: str = "bicubic"
    framed: bool = False

    def __post_init__(self) -> None:
        size = as_pair("image_size", self.image_size, maximum=limits.SIDE)
        object.__setattr__(self, "image_size", as_side(size))
        least, most = limits.CROP_FRACTION
        check_positive("crop_fraction", self.crop_fraction)
        if not least <= self.crop_fraction <= most:
            raise UsageError(
                f"crop_fraction must be from {least} to {most}, got {self.crop_fraction}."
            )
        if self.crop_rounding not in tuple(_ROUNDINGS):
            raise unknown("crop_rounding", self.crop_rounding, _ROUNDINGS)
        super().__post_init__()

    @classmethod
    def for_side(cls, side: int, **others: Any) -> Self:
        return cls(image_size=side, enlarge=True, **others)

    @property
    def trained_size(self) -> Pair:
        """The size that the network itself is run at."""
        return as_pair("image_size", self.image_size)

    @property
    def size(self) -> Pair:
        """The height and width of the result."""
        height, width = (view_side(n) if self.framed else n for n in self.trained_size)
        return height, width

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of the result."""
        return *self.size, len(self.mean)

    @property
    def decode_side(self) -> int:
        """The short side below which a JPEG should not be reduced while it is decoded.

        That reduction is a crude filter, so the last factor of two is left to `interpolation`.
        """
        return 2 * max(*self._covered, *self.size)

    @property
    def spare(self) -> int:
        """The pixels that the crop leaves out at each end of a scaled image's short side."""
        return max(int(min(np.subtract(self._covered, self.size))), 0) // 2

    def __call__(self, image: Any, margin: int = 0) -> np.ndarray:
        """Returns a path, a Pillow image or an array as a float32 `(height, width, channels)`.

        A `margin` adds that many pixels on each side of the same result. They show what the crop
        left out, and the background beyond the image's edges.
        """
        check_integer("margin", margin, minimum=0, maximum=limits.SIDE)
        image = self.decoded(image)
        part = self.part(image.size[::-1], margin)
        pixels = normalised(np.asarray(part.of(image, self.resampling)), self)
        size = self.size[0] + 2 * margin, self.size[1] + 2 * margin
        return pixels if part.size == size else cut(pixels, np.array(part.corner), size)

    def part(self, size: Pair, margin: int = 0) -> Part:
        """What a call shows of an image of this height and width."""
        scaled = self._scaled_size(size)
        start, stop = np.zeros(2, int), np.array(scaled or size)
        if scaled and self._kept != self.size:  # the rest of the image is cut off for good
            centre = self._central_corner(scaled)
            start, stop = np.maximum(centre, 0), np.minimum(centre + self._kept, stop)
        corner = start + self._corner_around(stop - start) - margin
        if scaled and self._kept == self.size:
            corner = self._central_corner(scaled) - margin
        start, stop = np.maximum(start, corner), np.minimum(stop, corner + self.size + 2 * margin)
        pairs = (tuple(x.tolist()) for x in (start, stop - start, corner - start))
        return Part(scaled or size, *pairs)

    def box(self, size: Pair) -> tuple[np.ndarray, np.ndarray]:
        """The corner and the size of what a call keeps, in the pixels of an image of this size.

        All are rows first. The box reaches beyond an image that is centred on the background.
        """
        scaled = self._scaled_size(size)
        corner = self._corner_around(scaled or size)
        if scaled and self._kept == self.size:
            corner = self._central_corner(scaled)
        pixel = np.divide(size, scaled or size)
        return corner * pixel, pixel * self.size

    @property
    def _covered(self) -> Pair:
        """The size that a scaled image just covers."""
        # The small term undoes the rounding of a fraction such as 224 / 232.
        usual = [max(int(n / self.crop_fraction + 1e-9), 1) for n in self.trained_size]
        height, width = map(max, usual, self.size) if self.framed else usual
        return height, width

    @property
    def _kept(self) -> Pair:
        """What the crop keeps of a scaled image."""
        height, width = map(min, self._covered, self.size)
        return height, width

    def _scaled_size(self, size: Pair) -> Pair | None:
        """The height and width that an image of this height and width is scaled to, if it is."""
        self._check_assumptions(size, self.trained_size)
        if not self.enlarge and (np.array(size) <= self.size).all():
            return None
        if not self.keep_aspect:
            return self._covered
        # timm rounds down for a square, and to the nearest pixel otherwise.
        if isinstance(side := as_side(self._covered), int):
            height, width = (side * n // min(size) for n in size)
        else:
            height, width = (round(n / min(np.divide(size, side))) for n in size)
        return height, width

    def _central_corner(self, size: Pair) -> np.ndarray:
        return np.array(
            [_ROUNDINGS[self.crop_rounding](n / 2) for n in np.subtract(size, self._kept)]
        )

    def _corner_around(self, size: Any) -> np.ndarray:
        return -(np.subtract(self.size, size) // 2)


def in_channels(image: Any, channels: int) -> Image.Image:
    """Takes a Pillow image or a uint8 array to grey or to RGB."""
    if channels not in (1, 3):
        raise UsageError(f"A photo is grey or RGB. For {channels} channels, set raw.")
    return as_image(image).convert("L" if channels == 1 else "RGB")


def normalised(pixels: np.ndarray, settings: Pixels) -> np.ndarray:
    """Takes the pixels of a decoded image to a model's scale."""
    pixels = np.atleast_3d(pixels.astype(np.float32)) / (1 if settings.raw else 255)
    return (pixels - np.array(settings.mean, np.float32)) / np.array(settings.std, np.float32)
