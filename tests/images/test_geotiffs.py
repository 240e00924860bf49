"""GeoTIFFs laid out as GDAL writes them: their missing pixels, and codecs that Pillow lacks."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile

from shiftjax.images import read_bands, read_image
from shiftjax.images.inspection import is_scientific, read_either
from shiftjax.preprocessing import DensePreprocessing
from tests.support.geotiffs import geotiff

RNG = np.random.default_rng(0)
DEEP = RNG.integers(1, 4096, size=(40, 48, 5)).astype(np.uint16)
COLOUR = RNG.integers(1, 256, (40, 48, 3)).astype(np.uint8)
FLOAT = RNG.normal(size=(32, 48, 3)).astype(np.float32)
VALID = np.add.outer(np.arange(40), 2 * np.arange(48)) > 30
PALETTE = RNG.integers(256, size=(3, 256)).astype(np.uint16) * 257

pytestmark = pytest.mark.filterwarnings("error", "ignore:Missing pixels")


def values(file):
    bands = read_bands(file)
    return bands.values(bands.pixels.shape[2], bands.kind)


@pytest.mark.parametrize("pixels", [DEEP[..., :1], DEEP, COLOUR], ids=["one", "five", "colour"])
def test_internal_mask_is_no_band_and_hides_its_pixels(pixels):
    file = geotiff(pixels, valid=VALID, has_overview=True)
    np.testing.assert_array_equal(values(file), np.where(VALID[..., None], pixels, np.nan))
    assert is_scientific(file) == (pixels is not COLOUR)


def test_mask_is_turned_with_its_image_and_also_hides_a_palettes_colours():
    turned = geotiff(np.rot90(DEEP), valid=np.rot90(VALID), orientation=6)
    np.testing.assert_array_equal(np.isnan(values(turned)).all(axis=-1), ~VALID)
    indices = COLOUR[..., :1] * VALID[..., None]
    coloured = geotiff(indices, nodata=0, photometric="palette", colormap=PALETTE)
    expected = np.where(VALID[..., None], PALETTE.T[indices[..., 0]] // 257, np.nan)
    np.testing.assert_array_equal(values(coloured), expected)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("marked", [{"nodata": 0}, {"valid": VALID}], ids=["nodata", "mask"])
def test_missing_pixels_of_a_photo_normalise_to_zero(marked, channels):
    pixels = COLOUR * VALID[..., None]
    pixels[-1, -1, 0] = 0  # a colour without red is still a colour
    mean = (0.2, 0.4, 0.6)[:channels]
    preprocess = DensePreprocessing(image_size=None, tile=8, mean=mean, std=(1,))
    with pytest.warns(UserWarning, match="Missing pixels"):
        seen = preprocess(geotiff(pixels, **marked))
    expected = np.where(VALID[..., None], unmarked := preprocess(geotiff(pixels)), 0)
    np.testing.assert_allclose(seen, expected, atol=1e-6)
    assert (unmarked[~VALID] < -0.19).all()


@pytest.mark.parametrize("compression", ["webp", "lerc", "jpegxl", "jpeg2000", "png"])
def test_photo_is_read_in_any_compression(compression):
    lossless = {"compressionargs": {"lossless": True}} if compression == "webp" else {}
    file = geotiff(np.rot90(COLOUR), orientation=6, compression=compression, **lossless)
    assert not is_scientific(file)
    np.testing.assert_array_equal(read_image(file), COLOUR)
    photo, orientation = read_either(file)
    assert (photo.size, orientation) == ((48, 40), 6)


def test_palette_is_read_in_a_compression_that_pillow_lacks():
    file = geotiff(COLOUR[..., :1], photometric="palette", colormap=PALETTE, compression="lerc")
    np.testing.assert_array_equal(read_image(file), PALETTE.T[COLOUR[..., 0]] // 257)


def lerc(pixels, encode, **options):
    """A file of tiles of 16×16, each of which `encode` compresses."""
    corners = np.ndindex(pixels.shape[0] // 16, pixels.shape[1] // 16)
    tiles = (encode(pixels[16 * i :, 16 * j :][:16, :16].copy()) for i, j in corners)
    options |= {"shape": pixels.shape, "dtype": pixels.dtype, "planarconfig": "contig"}
    tifffile.imwrite(file := io.BytesIO(), tiles, tile=(16, 16), compression="lerc", **options)
    return file.getvalue()


def test_lercs_masks_give_nan_for_all_bands_or_for_each():
    def encode(tile):
        valid = ~np.isnan(tile)
        if (valid == valid[..., :1]).all():
            return imagecodecs.lerc_encode(np.nan_to_num(tile), masks=valid[..., 0].copy())
        planes, masks = (np.moveaxis(x, 2, 0).copy() for x in (np.nan_to_num(tile), valid))
        return imagecodecs.lerc_encode(planes, masks=masks, planar=True)

    pixels = np.where(VALID[:32, :, None], FLOAT, np.nan)
    pixels[20:, 40:, 1] = np.nan
    np.testing.assert_array_equal(values(lerc(pixels, encode, photometric="minisblack")), pixels)


def test_lercs_mask_of_a_colour_image_is_its_alpha():
    def encode(tile):
        return imagecodecs.lerc_encode(tile[..., :3].copy(), masks=tile[..., 3] > 0)

    pixels = np.dstack([COLOUR, np.uint8(255) * VALID])[:32]
    file = lerc(pixels, encode, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(read_image(file), np.where(VALID[..., None], COLOUR, 255)[:32])
