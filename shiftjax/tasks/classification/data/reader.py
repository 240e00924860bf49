"""Decoding a classification source's images, and what to do about unreadable ones."""

import contextlib
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shiftjax.data.augment.canvas import Canvas, Sent
from shiftjax.data.augment.random_crop import RandomCrop
from shiftjax.data.pipeline.loader import Batches
from shiftjax.data.pipeline.machine import bytes_of
from shiftjax.data.source import Row, Source, in_threads, spaced
from shiftjax.errors import UsageError
from shiftjax.images import Bands, Decoded, Encoded, UnreadableImage, jpeg
from shiftjax.images.files import opened
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Preprocessing
from shiftjax.preprocessing.images import Part

# The key under which the news of a skipped image travels from a worker to the main process.
SKIPPED = "skipped"
# The evenly spaced images that are looked at: a few, and many if those are all small and alike.
_FEW, _MANY = 16, 256
_QUICK_SECONDS = 5e-4


class Stored(NamedTuple):
    """What a set's images are like.

    Attributes:
        size: The one size of small images, if they have one.
        bytes: Those of a typical image, once it is decoded.
        is_quick: Whether they are read in no time, unlike large files or those in a bucket.
    """

    size: Pair | None
    bytes: float
    is_quick: bool = False


class Reader:
    """Decodes the records of one source."""

    def __init__(self, source: Source, preprocessing: Preprocessing, skip_unreadable: bool) -> None:
        self._records, self._split = source.records, source.split
        self._preprocessing, self._skip_unreadable = preprocessing, skip_unreadable

    def __len__(self) -> int:
        return len(self._records)

    def read(self, index: int, at_least: int, canvas: Canvas | None = None) -> tuple[Decoded, Any]:
        """An image in the model's channels, and its label. It must suit the type of a `canvas`."""
        source, name, label = self._record(index)
        image = self._decoded(source, name, at_least)
        if canvas:
            canvas.check_range(image, name)
        return image, label

    def fitted(self, index: int, canvas: Canvas, margin: int = 0) -> tuple[Sent, Part, Any]:
        """An image that is to be enlarged is sent whole, and any other as the part that is seen."""
        image, label = self.read(index, self._preprocessing.decode_side, canvas)
        part = self._preprocessing.part(size := image.size[::-1], margin)
        if canvas.holds(size) and size[0] <= part.scaled[0] and size[1] <= part.scaled[1]:
            return Sent.of(image, size, part.scaled, np.multiply(part.start, size)), part, label
        seen = part.of(image, self._preprocessing.resampling)
        return canvas.reduced(seen, part.size), part, label

    def cropped(self, index: int, at_least: int, crop: RandomCrop) -> tuple[Decoded, Any]:
        """The crop of what `read` returns. Of most JPEGs, the rows below it are not decoded."""
        source, name, label = self._record(index)
        with opened(source, name=name) as file:
            data = file.read()
        # A larger JPEG is decoded at a fraction of its size instead.
        if len(self._preprocessing.mean) == 3 and (part := jpeg.crop(data, crop.box, 2 * at_least)):
            return part, label
        image = self._decoded(data, name, at_least)
        return image.crop(crop.box(*image.size)), label

    def _record(self, index: int) -> tuple[Encoded, str, np.int32]:
        """Its image, what messages call that, and its label."""
        image = (record := self._records[index])["image"]
        number = f"record {index}" + (f" of the split {self._split!r}" if self._split else "")
        return image, number if isinstance(image, bytes) else str(image), np.int32(record["label"])

    def _decoded(self, source: Encoded, name: str, at_least: int) -> Decoded:
        image = self._preprocessing.read(source, name=name, at_least=at_least)
        if isinstance(image, Bands) or len(image.getbands()) == len(self._preprocessing.mean):
            return image  # `decoded` would only copy it
        return self._preprocessing.decoded(image)

    def stored(self, at_least: int, small: Pair) -> Stored:
        """Looks at some images. Those are small that have at most this height and width."""

        def look(index: int) -> Stored | None:
            with contextlib.suppress(UnreadableImage):
                start = time.perf_counter()
                image, _ = self.read(index, at_least)
                is_quick = time.perf_counter() - start < _QUICK_SECONDS
                is_small = image.height <= small[0] and image.width <= small[1]
                return Stored(image.size[::-1] if is_small else None, bytes_of(image), is_quick)
            return None

        if not len(self) or "image" not in self._records[0]:  # a dry run has no images
            return Stored(None, 0)
        for count in (_FEW, _MANY):
            found = list(filter(None, in_threads(look, spaced(len(self), count), "Measuring")))
            sizes = {x.size for x in found}
            if (size := sizes.pop() if len(sizes) == 1 else None) is None:
                break
        mean = float(np.mean([x.bytes for x in found] or 0))
        return Stored(size, mean, size is not None and any(x.is_quick for x in found))

    def first_readable(
        self,
        example_at: Callable[[int, np.random.Generator], Row],
        index: int,
        rng: np.random.Generator,
    ) -> Row:
        """Returns the example at `index`, or else another with the reason under `SKIPPED`."""
        try:
            return {**example_at(index, rng), SKIPPED: ""}
        except UnreadableImage as error:
            reason = str(error)
        if not self._skip_unreadable:
            raise UnreadableImage(f"{reason} To go on without such images, pass `skip_unreadable`.")
        size = len(self._records)
        start = int(rng.integers(size))  # a neighbour would stand in for a whole damaged folder
        for other in range(start, start + size):
            with contextlib.suppress(UnreadableImage):
                return {**example_at(other % size, rng), SKIPPED: reason}
        raise UsageError(f"None of the {size} images can be read. {reason}")


def warning_of_skipped(batches: Batches) -> Batches:
    """Takes `SKIPPED` out of each batch, and warns once of each image."""
    known = {""}
    with contextlib.closing(batches):
        for batch in batches:
            for reason in sorted(set(batch.pop(SKIPPED).tolist()) - known):
                known.add(reason)
                warnings.warn(f"{reason} It is skipped.", stacklevel=1)
            yield batch
