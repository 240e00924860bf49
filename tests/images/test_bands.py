"""Scientific images keep their range and their bands, and a photo of one says what it lost."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.images import UnreadableImage, read_bands, read_image
from shiftjax.images.files import OtherPixels
from shiftjax.images.inspection import is_scientific
from shiftjax.preprocessing import DensePreprocessing, Preprocessing

RNG = np.random.default_rng(0)
DEEP = RNG.integers(4096, size=(40, 48, 6)).astype(np.uint16)
FLOAT = RNG.normal(300, 1e-2, (40, 48, 6)).astype(np.float32)
NARROW = RNG.integers(1, 255, (40, 48, 4)).astype(np.uint8)
CUBE = RNG.integers(256, size=(40, 48, 40)).astype(np.uint8)
WATER = NARROW * ((np.arange(48) < 12)[None, :, None] | (np.arange(4) < 3)[None, None])
GREY = {"photometric": "minisblack"}


def tiff(*arrays, **options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for array in arrays:
            writer.write(array, **options)
    return file.getvalue()


def pillow(*arrays, kind="tiff"):
    first, *others = map(Image.fromarray, arrays)
    first.save(file := io.BytesIO(), kind, save_all=True, append_images=others)
    return file.getvalue()


def with_thumbnail(array):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(NARROW[:8, :8, 0], subfiletype=1)
        writer.write(array)
    return file.getvalue()


def planes(x):
    return np.moveaxis(x, 2, 0)


FILES = {
    "samples": (lambda: tiff(FLOAT, planarconfig="contig", **GREY), FLOAT),
    "planes": (lambda: tiff(planes(DEEP), planarconfig="separate", **GREY), DEEP),
    "an array, bands last": (lambda: tiff(FLOAT), FLOAT),
    "an array, bands first": (lambda: tiff(planes(FLOAT)), FLOAT),
    "a batch of one": (lambda: tiff(FLOAT[None]), FLOAT),
    "as many pages as rows": (lambda: pillow(*planes(CUBE).copy()), CUBE),
    "after its thumbnail": (lambda: with_thumbnail(DEEP[..., 0]), DEEP[..., :1]),
    "16 bits with a palette": (
        lambda: tiff(DEEP[..., 0], colormap=np.zeros((3, 2**16), np.uint16)),
        DEEP[..., :1],
    ),
    "infrared over water": (lambda: tiff(WATER), WATER),
    "page by page": (lambda: tiff(*planes(DEEP)), DEEP),
    "Pillow's pages": (lambda: pillow(*planes(NARROW).copy()), NARROW),
    "named axes": (lambda: tiff(planes(DEEP), metadata={"axes": "CYX"}), DEEP),
    "tiles in LZW": (
        lambda: tiff(DEEP, planarconfig="contig", tile=(16, 16), compression="lzw", **GREY),
        DEEP,
    ),
    "signed": (lambda: tiff(-DEEP[..., 0].astype(np.int16)), -DEEP[..., :1].astype(int)),
    "packed 12 bits": (lambda: tiff(DEEP[..., 0], bitspersample=12), DEEP[..., :1]),
    "turned": (lambda: tiff(np.rot90(DEEP[..., 0]), extratags=[(274, "H", 1, 6)]), DEEP[..., :1]),
    "infrared as alpha": (lambda: pillow(NARROW), NARROW),
    "infrared unnamed": (lambda: tiff(NARROW, photometric="rgb", extrasamples=[0]), NARROW),
    "16-bit colour PNG": (
        lambda: bytes(imagecodecs.png_encode(DEEP[..., :3].copy())),
        DEEP[..., :3],
    ),
    "16-bit grey PNG": (lambda: pillow(DEEP[..., 0].copy(), kind="png"), DEEP[..., :1]),
}


@pytest.mark.parametrize("kind", FILES)
def test_file_keeps_every_value_and_a_photo_of_it_is_never_silent(kind, recwarn):
    make, expected = FILES[kind]
    bands = read_bands(file := make())
    np.testing.assert_array_equal(bands.pixels, expected)
    assert is_scientific(file)
    try:
        read_image(file)
    except (UnreadableImage, OtherPixels):
        return
    assert any("is read as a photo" in str(x.message) for x in recwarn)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["tiff", "png"])
def test_transparency_is_no_band(kind):
    cut_out = np.dstack([NARROW[..., :3], np.where(NARROW[..., 3] > 99, 255, 0).astype(np.uint8)])
    assert not is_scientific(file := pillow(cut_out, kind=kind))
    assert read_image(file).mode == "RGB"


def test_bands_that_could_be_any_axis_are_asked_about_and_the_remedy_works():
    cube = np.zeros((40, 50, 60), np.float32)
    with pytest.raises(UnreadableImage, match=r"could hold the bands.*planarconfig='contig'"):
        read_bands(tiff(cube))
    with pytest.raises(UnreadableImage, match="could hold the bands"):
        read_bands(tiff(np.zeros((5, 40, 48, 2), np.float32)))
    assert read_bands(tiff(cube, planarconfig="contig", **GREY)).pixels.shape == cube.shape


def test_cut_file_is_named():
    with pytest.raises(UnreadableImage, match="scene 7"):
        read_bands(tiff(FLOAT, planarconfig="contig", **GREY)[:-99], name="scene 7")


def test_missing_pixels_normalise_to_zero_aloud():
    pixels = np.full((40, 48), 3, np.float32)
    pixels[0, :3] = np.nan, np.inf, -9999
    preprocess = DensePreprocessing(image_size=None, tile=8, mean=(1,), std=(2,), raw="float")
    with pytest.warns(UserWarning, match="Missing pixels"):
        seen = preprocess(tiff(pixels, extratags=[(42113, "s", 0, "-9999")]))
    assert seen[0, :4, 0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("size", [16, 64, (24, 40)])
def test_bands_are_scaled_and_cropped_as_a_photo_is(size):
    photo = np.kron(NARROW[:5, :7, :3] // 2 + 64, np.ones((8, 8, 1), np.uint8))
    usual = {"image_size": size, "enlarge": True, "crop_fraction": 0.875}
    as_photo = Preprocessing(**usual, mean=(0.5,) * 3, std=(1 / 255,) * 3)
    as_bands = Preprocessing(**usual, mean=(127.5,) * 3, std=(1,) * 3, raw="8-bit")
    np.testing.assert_allclose(as_bands(photo, 9), as_photo(photo, 9), atol=1.5)


@pytest.mark.parametrize("pixels", [DEEP[..., :5], FLOAT, DEEP.astype(np.uint8)])
def test_other_bands_or_numbers_than_in_training_are_refused(pixels):
    preprocess = Preprocessing(image_size=8, enlarge=True, mean=(0,) * 6, std=(1,), raw="integer")
    assert preprocess(DEEP).shape == (8, 8, 6)
    with pytest.raises(UsageError, match="the model takes 6 of integer values"):
        preprocess(pixels)
