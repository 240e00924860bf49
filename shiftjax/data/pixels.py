"""A look at a set's images before a run: whether they can be read, as photos or as which bands."""

import functools
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from shiftjax.data import listing
from shiftjax.data.source import Source, in_threads, spaced
from shiftjax.errors import UsageError
from shiftjax.images import Encoded, UnreadableImage, read_bands, read_image
from shiftjax.images.bands import bands_in
from shiftjax.images.contract import Contract
from shiftjax.images.files import OtherPixels, opened
from shiftjax.images.inspection import fill_16_bits, is_scientific, peak_in, read_header
from shiftjax.images.tiff import Tiff
from shiftjax.log import say
from shiftjax.preprocessing import DensePreprocessing, Preprocessing

T = TypeVar("T")

# The evenly spaced images that tell a set's kind, and those that its statistics come from.
_LOOKED_AT, _MEASURED, _MEASURED_IN_A_BUCKET = 32, 1000, 100
_MOST_LOCAL, _MOST_REMOTE = 10_000, 100
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82", "GIF": b"\x00;"}
# Formats without an ending show a cut only when decoded, which is done up to this many pixels.
_CHEAP_PIXELS = 2**18


def are_scientific(source: Source) -> bool:
    """Whether most of a split's images would lose something as photos."""
    found = _each(is_scientific, source, _LOOKED_AT, skip_unreadable=True)
    return 2 * sum(found) > len(found)


def bits_of(source: Source) -> int | None:
    """How many bits a split's photos fill, if that is certain."""
    return 16 if fill_16_bits(_each(peak_in, source, _most(source) // 10, True)) else None


def measured(source: Source, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of a preprocessing for raw images, in the format that most of a split's have.

    `settings` are the data's: the `Contract`'s, `skip_unreadable`, and any `mean` and `std`.
    """
    stated_bands = max(np.size(settings["mean"]), np.size(settings["std"]))

    def format_of(image: Encoded) -> tuple[int, str, bool]:
        bands = read_bands(image).for_model(stated_bands)
        return bands.pixels.shape[2], bands.kind, bands.has_alpha

    if not (formats := _each(format_of, source, _LOOKED_AT, skip_unreadable=True)):
        raise UsageError("`pixels`=raw needs image files, and none could be read.")
    count, kind, has_alpha = statistics.mode(formats)
    look = functools.partial(_moments, count, Contract(raw=kind).with_settings(settings))
    mean, std, ends = _pooled(_each(look, source, _most(source), settings["skip_unreadable"]))
    remark = " The last is tagged as alpha, and is kept as a band." * has_alpha
    say(f"Reading {count} band(s) of {kind} values at their full range.{remark}")
    return {"mean": mean, "std": std, "raw": kind, "value_range": ends}


def sent_type(source: Source, preprocessing: Preprocessing | DensePreprocessing) -> np.dtype:
    """The type in which a split's images go to the devices.

    Raw images keep their own, unless that is wider than float32 or has no place for the mean that
    a missing pixel is given.
    """
    if not preprocessing.raw:
        return np.dtype(np.uint8)

    def look(image: Encoded) -> np.dtype:
        with opened(image) as file:
            values = preprocessing.values(bands := bands_in(file), preprocessing.mean)
        has_mark = bands.nodata is not None or preprocessing.fill_value is not None
        return np.dtype(np.float32) if has_mark or np.isnan(values).any() else bands.pixels.dtype

    found = set(_each(look, source, _MEASURED_IN_A_BUCKET, skip_unreadable=True))
    common = np.result_type(*found or [np.float32])
    return common if common.kind in "iu" and common.itemsize < 4 else np.dtype(np.float32)


def check(source: Source, preprocessing: Preprocessing | DensePreprocessing, skips: bool) -> None:
    """Raises if the preprocessing refuses an image of a split. A large split is only sampled."""

    def look(image: Encoded) -> None:
        if preprocessing.raw or is_scientific(image):
            preprocessing.read(image)

    _each(look, source, _most(source) // (1 if preprocessing.raw else 10), skips)


def check_images(source: Source, can_skip: bool = True) -> None:
    """Raises if a file is no image, too large or cut short. Large folders are only sampled."""
    records = source.records
    if not source.root:
        return
    most = _MOST_REMOTE if listing.is_remote(source.root) else _MOST_LOCAL
    indices = np.linspace(0, len(records) - 1, min(most, len(records))).round().astype(int)
    paths = [records[i]["image"] for i in indices]
    if faults := sorted(filter(None, in_threads(_fault, paths, "Checking"))):
        others = f" {len(faults) - 1} more cannot be read." if len(faults) > 1 else ""
        raise UnreadableImage(f"{faults[0]}{others} {advice(can_skip)}")


def advice(can_skip: bool) -> str:
    """What to do about unreadable files."""
    return f"Replace or remove such files{', or skip them with `skip_unreadable`' * can_skip}."


def _fault(path: str) -> str | None:
    try:
        with opened(path) as file:
            if isinstance(image := read_header(file), Tiff):  # that shows if it is cut short
                return None
            if ending := _ENDINGS.get(image.format or ""):
                is_suspect = listing.filesystem(path).cat_file(path, start=-len(ending)) != ending
            else:
                is_suspect = image.width * image.height <= _CHEAP_PIXELS
        if is_suspect:  # not yet a fault: phones append their own data to a photo
            read_bands(path) if is_scientific(path) else read_image(path, at_least=1)
    except UnreadableImage as error:
        return str(error)
    return None


def _most(source: Source) -> int:
    return _MEASURED_IN_A_BUCKET if listing.is_remote(source.root) else _MEASURED


def _moments(bands: int, contract: Contract, image: Encoded) -> np.ndarray:
    """Each band's count of values, their mean, squared distances from that, least and greatest."""
    with opened(image) as file:
        values, moments = contract.values(bands_in(file), (0,) * bands), []
    for band in np.moveaxis(values, 2, 0):
        known = band[~np.isnan(band)].astype(np.float64)
        mean = known.sum() / max(known.size, 1)
        ends = known.min(initial=np.inf), known.max(initial=-np.inf)
        moments.append((known.size, mean, np.square(known - mean).sum(), *ends))
    return np.transpose(moments)


def _pooled(moments: list[np.ndarray]) -> list[tuple[float, ...]]:
    """The mean and the standard deviation of each band, and the range of all values."""
    counts, means, squares, least, peak = np.stack(moments, axis=1)
    if not (total := counts.sum(axis=0)).all():
        raise UsageError(f"Band {total.argmin() + 1} of the training images has no values.")
    mean = (counts * means).sum(axis=0) / total
    std = np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0) / total)
    # A constant band normalises to zero. Rounding hides how a machine sums.
    std = np.where(std > 1e-7 * np.abs(mean), std, 1)
    return [tuple(float(f"{x:.7g}") for x in y) for y in (mean, std, (least.min(), peak.max()))]


def _each(
    function: Callable[[Encoded], T], source: Source, most: int, skip_unreadable: bool
) -> list[T]:
    records = [source.records[i] for i in spaced(len(source.records), most)]
    images = [x.get("image") if isinstance(x, dict) else x.path for x in records]
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(function, image) for image in images if image]
        errors = [
            x.exception() for x in tqdm(results, "Measuring", leave=False, delay=3, disable=None)
        ]
    unsuited = [x for x in errors if isinstance(x, OtherPixels)]
    if 10 * len(unsuited) > len(errors):  # too many to be skipped as odd files
        raise unsuited[0]
    skipped = UnreadableImage if skip_unreadable else ()
    return [x.result() for x in results if not isinstance(x.exception(), skipped)]
