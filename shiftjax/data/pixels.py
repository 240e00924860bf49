"""What a set's images hold: whether they are photos, and otherwise their bands and statistics."""

import collections
import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from tqdm.auto import tqdm

from shiftjax.data import listing
from shiftjax.data.source import Source, spaced
from shiftjax.errors import UsageError
from shiftjax.images import Encoded, UnreadableImage, read_bands, read_image
from shiftjax.images.bands import bands_in
from shiftjax.images.files import opened
from shiftjax.images.inspection import is_scientific
from shiftjax.preprocessing import DensePreprocessing, Preprocessing

T = TypeVar("T")

# The evenly spaced images that tell a set's kind, and those that its statistics come from.
_LOOKED_AT, _MEASURED, _MEASURED_IN_A_BUCKET = 32, 1000, 100


class Format(NamedTuple):
    """The number of `bands`, the `kind` of their values, and a `remark` on their alpha."""

    bands: int
    kind: str
    remark: str


def are_scientific(source: Source) -> bool:
    """Whether most of a split's images would lose something as photos."""
    found = list(_each(is_scientific, source, _LOOKED_AT, skip_unreadable=True))
    return 2 * sum(found) > len(found)


def format_of(source: Source, stated_bands: int) -> Format:
    """The format that most of a split's images have, for a model of `stated_bands`."""

    def look(image: Encoded) -> Format:
        bands = read_bands(image).for_model(stated_bands)
        remark = " The last is tagged as alpha, and is kept as a band." * bands.has_alpha
        return Format(bands.pixels.shape[2], bands.kind, remark)

    if not (found := collections.Counter(_each(look, source, _LOOKED_AT, skip_unreadable=True))):
        raise UsageError("`pixels`=raw needs image files, and none could be read.")
    return found.most_common(1)[0][0]


def can_be_photos(source: Source) -> bool:
    """Whether a split's first image can be read as a photo at all, as a float one cannot."""
    with warnings.catch_warnings(action="ignore"):
        return bool(list(_each(read_image, source, 1, skip_unreadable=True)))


def statistics(
    source: Source, form: Format, skip_unreadable: bool
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the standard deviation of each band, over the pixels that are not missing."""
    found = _each(functools.partial(_moments, form=form), source, _most(source), skip_unreadable)
    counts, means, squares = np.stack(list(found), axis=1)
    if not (total := counts.sum(axis=0)).all():
        raise UsageError(f"Band {total.argmin() + 1} of the training images has no values.")
    mean = (counts * means).sum(axis=0) / total
    std = np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0) / total)
    # A constant band normalises to zero. Rounding hides how a machine sums.
    std = np.where(std > 1e-7 * np.abs(mean), std, 1)
    first, second = (tuple(float(f"{x:.7g}") for x in values) for values in (mean, std))
    return first, second


def sent_type(source: Source, preprocessing: Preprocessing | DensePreprocessing) -> np.dtype:
    """The type in which a split's images go to the devices.

    Raw images keep their own, unless that is wider than float32 or has no place for the mean that
    a missing pixel is given.
    """
    if not (kind := preprocessing.raw):
        return np.dtype(np.uint8)

    def look(image: Encoded) -> np.dtype:
        with opened(image) as file:
            bands = bands_in(file)
            values = bands.values(len(preprocessing.mean), kind)
        is_whole = bands.nodata is None and not np.isnan(values).any()
        return bands.pixels.dtype if is_whole else np.dtype(np.float32)

    found = set(_each(look, source, _MEASURED_IN_A_BUCKET, skip_unreadable=True))
    common = np.result_type(*found or [np.float32])
    return common if common.kind in "iu" and common.itemsize < 4 else np.dtype(np.float32)


def check_format(source: Source, form: Format) -> None:
    """Raises if an image of a split has other bands. A large split is only sampled."""
    list(_each(lambda x: _values(x, form).size, source, _most(source), skip_unreadable=False))


def _most(source: Source) -> int:
    return _MEASURED_IN_A_BUCKET if listing.is_remote(source.root) else _MEASURED


def _values(image: Encoded, form: Format) -> np.ndarray:
    with opened(image) as file:
        return bands_in(file).values(form.bands, form.kind)


def _moments(image: Encoded, form: Format) -> np.ndarray:
    """For each band the count of its values, their mean, and their squared distances from that."""
    moments = []
    for band in np.moveaxis(_values(image, form), 2, 0):
        known = band[~np.isnan(band)].astype(np.float64)
        mean = known.sum() / max(known.size, 1)
        moments.append((known.size, mean, np.square(known - mean).sum()))
    return np.transpose(moments)


def _each(
    function: Callable[[Encoded], T], source: Source, most: int, skip_unreadable: bool
) -> Iterator[T]:
    records = [source.records[i] for i in spaced(len(source.records), most)]
    images = [x.get("image") if isinstance(x, dict) else x.path for x in records]
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(function, image) for image in images if image]
        for result in tqdm(results, "Measuring", leave=False, delay=3, disable=None):
            with contextlib.suppress(*[UnreadableImage] * skip_unreadable):
                yield result.result()
