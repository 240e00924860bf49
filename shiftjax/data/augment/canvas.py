"""The array in which each image of a set travels from the host to the devices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pic_scale

from shiftjax.data.augment import geometry
from shiftjax.images import Decoded, UnreadableImage
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import DensePreprocessing, Preprocessing


class Sent(NamedTuple):
    """Pixels `(height, width, channels)`, and the window by which `geometry.taps` enlarges them."""

    pixels: np.ndarray
    window: np.ndarray

    @classmethod
    def of(cls, pixels: Any, length: Any, scaled: Any, offset: Any = (0, 0)) -> "Sent":
        pixels = np.asarray(pixels)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        return cls(pixels, np.array([offset, length, scaled, pixels.shape[:2]], np.int32))


class Canvas(NamedTuple):
    """The host reduces an image that is too large for it. The devices enlarge what is too small.

    Attributes:
        size: Its height and width.
        dtype: The type of its values.
        preprocessing: Gives the channels and the filter.
        enlarges: Whether the devices enlarge at all. If not, images are sent at their final size.
    """

    size: Pair
    dtype: np.dtype
    preprocessing: Preprocessing | DensePreprocessing
    enlarges: bool

    @classmethod
    def of(
        cls, stored: Pair | None, final: Pair, dtype: Any, preprocessing: Any, enlarges: bool = True
    ) -> "Canvas":
        """The smaller of the images' stored size, if that is known, and their final one."""
        enlarges = enlarges and preprocessing.interpolation in ("bilinear", "bicubic")
        height, width = map(min, stored, final) if stored and enlarges else final
        return cls((height, width), np.dtype(dtype), preprocessing, enlarges)

    def holds(self, size: Any) -> bool:
        """Whether pixels of this size can be left for the devices to enlarge."""
        return self.enlarges and bool(size[0] <= self.size[0] and size[1] <= self.size[1])

    def reduced(self, image: Decoded, size: Pair, box: Any = None) -> Sent:
        """What is sent of an image, or of a box in it, that is to end up with `size`."""
        own = self.size if box else map(min, image.size[::-1], self.size)
        height, width = map(min, own, size) if self.enlarges else size
        is_usual = self.preprocessing.interpolation == "bicubic" and not self.preprocessing.raw
        if is_usual and not box and (width, height) != image.size:
            # Three times as fast as Pillow. Its bilinear filter is not Pillow's, and it has no box.
            image = pic_scale.resize(image, (width, height), pic_scale.Resampling.BICUBIC)
        elif box or (width, height) != image.size:
            image = image.resize((width, height), self.preprocessing.resampling, box)
        return Sent.of(image, (height, width), size)

    def row(self, sent: Sent, corner: Any, extent: Any) -> dict[str, Any]:
        """`corner` is where the model's input starts in the enlarged pixels, of size `extent`."""
        pixels, place = sent.pixels, np.array([corner, extent], np.int32)
        if pixels.dtype != self.dtype:  # a raw image, which is read as floats
            bounds = np.iinfo(self.dtype)
            pixels = np.rint(pixels).clip(bounds.min, bounds.max).astype(self.dtype)
        return {"image": self.padded(pixels), "window": sent.window, "place": place}

    def padded(self, x: np.ndarray) -> np.ndarray:
        if x.shape[:2] == self.size:
            return x
        whole = np.zeros((*self.size, *x.shape[2:]), x.dtype)
        whole[: x.shape[0], : x.shape[1]] = x
        return whole

    def check_range(self, image: Decoded, name: Any) -> None:
        """Raises if the type that a raw image's set is sent in cannot hold it."""
        if self.preprocessing.raw and self.dtype.kind != "f":
            values, bounds = np.asarray(image), np.iinfo(self.dtype)
            if not bounds.min <= values.min() <= values.max() <= bounds.max:
                raise UnreadableImage(
                    f"{name} has values from {values.min():g} to {values.max():g}, but the set's "
                    f"other images are {self.dtype}. Save them all with one type."
                )

    def shapes(self) -> dict[str, tuple[tuple[int, ...], Any]]:
        """The shape and the type of each array of a `row`."""
        image = (*self.size, len(self.preprocessing.mean)), self.dtype
        return {"image": image, "window": ((4, 2), np.int32), "place": ((2, 2), np.int32)}

    def taps(self, batch: Mapping[str, Any], size: Pair) -> Any:
        """What `enlarged` needs for a batch of rows."""
        method = self.preprocessing.interpolation
        return geometry.taps(batch["window"], size, method) if self.enlarges else None

    def enlarged(self, images: jax.Array, taps: Any) -> jax.Array:
        """On the devices, takes canvases to uint8 photos or to float32 raw images."""
        images = jnp.asarray(images, jnp.float32 if self.preprocessing.raw else jnp.uint8)
        return geometry.enlarge(images, *taps) if self.enlarges else images
