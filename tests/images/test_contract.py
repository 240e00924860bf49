"""An image that means something else than a model's training images is converted or refused."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.preprocessing import DensePreprocessing
from tests.images.test_bands import GREY, NARROW, planes, tiff

LEVELS = NARROW[..., :3].copy()
COUNTS = np.random.default_rng(0).integers(200, 4000, (40, 48)).astype(np.uint16)

pytestmark = pytest.mark.filterwarnings("ignore:An image is read as", "ignore:Missing pixels")


def model(mean=(0,) * 3, std=(1 / 255,), **settings):
    return DensePreprocessing(image_size=None, tile=8, mean=mean, std=std, **settings)


def png(pixels):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


FORMS = {
    "grey PNG": lambda x: png(x[..., 0]),
    "colour PNG": png,
    "opaque PNG": lambda x: png(np.dstack([x, np.full_like(x[..., 0], 2**16 - 1)])),
    "grey TIFF": lambda x: tiff(x[..., 0]),
    "colour TIFF": tiff,
    "grey from Pillow": lambda x: Image.fromarray(x[..., 0]),
    "colour PNG from Pillow": lambda x: Image.open(io.BytesIO(png(x))),
    "colour TIFF from Pillow": lambda x: Image.open(io.BytesIO(tiff(x))),
}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", FORMS)
def test_photo_that_fills_few_of_16_bits_is_refused_until_they_are_named(form, bits):
    pixels = LEVELS.astype(np.uint16) << bits - 8
    expected = LEVELS[..., [0] * 3] if "grey" in form else LEVELS
    np.testing.assert_allclose(model(bits=bits)(FORMS[form](pixels)), expected, atol=1e-3)
    if bits == 16:
        np.testing.assert_allclose(model()(FORMS[form](pixels)), expected, atol=1e-3)
    else:
        with pytest.raises(UsageError, match=r"nearly black\. Set `bits`"):
            model()(FORMS[form](pixels))


def test_black_is_black_and_a_dead_pixel_does_not_make_a_photo_bright():
    assert not model()(png(0 * COUNTS)).any()
    pixels = np.where(COUNTS > 3990, 2**16 - 1, COUNTS)
    with pytest.raises(UsageError, match="nearly black"):
        model()(png(pixels))
    np.testing.assert_allclose(
        model(bits=12)(png(pixels))[..., 0], np.minimum(pixels >> 4, 255), 1e-5
    )
    with pytest.raises(UsageError, match="`bits` is 10"):
        model(bits=10)(png(pixels))


@pytest.mark.parametrize(
    "file",
    [
        tiff(NARROW),
        tiff(257 * NARROW.astype(np.uint16)),
        tiff(NARROW, photometric="rgb", extrasamples=[0]),
        tiff(*planes(NARROW)),
        NARROW,
        Image.open(io.BytesIO(tiff(NARROW))),
    ],
    ids=["infrared", "deep infrared", "unnamed", "pages", "array", "from Pillow"],
)
def test_model_of_photos_drops_bands_only_if_told_to(file):
    with pytest.raises(UsageError, match="set `accept` to bands"):
        model()(file)
    assert model(accept="bands")(file).shape[2] == 3


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize("subifds", [None, 1])
@pytest.mark.parametrize("form", [{}, {"bigtiff": True}, {"byteorder": ">"}])
def test_scan_is_read_and_not_the_thumbnail_before_it(form, subifds, scale):
    with tifffile.TiffWriter(file := io.BytesIO(), **form) as writer:
        writer.write(LEVELS[::8, ::8], subfiletype=1, subifds=subifds, metadata=None)
        writer.write(LEVELS * scale, metadata=None)
    np.testing.assert_allclose(model()(file.getvalue()), LEVELS, atol=1e-3)


@pytest.mark.parametrize("spare", [0, 255, 255 * (COUNTS > 2000)], ids=["0", "255", "selection"])
def test_photo_is_read_without_its_spare_band(spare):
    pixels = np.dstack([LEVELS, np.broadcast_to(spare, COUNTS.shape).astype(np.uint8)])
    file = tiff(pixels, photometric="rgb", extrasamples=[0])
    np.testing.assert_allclose(model()(file), LEVELS, atol=1e-3)


@pytest.mark.parametrize(
    "pixels", [LEVELS / 255, LEVELS.astype(np.uint16) * 257, np.dstack([NARROW, NARROW])]
)
def test_model_of_photos_refuses_other_arrays(pixels):
    with pytest.raises(UsageError, match="one uint8 array"):
        model()(pixels)


@pytest.mark.parametrize("fill", [-9999, -999, -32768, -3.4e38, np.finfo("f").min, 9.96921e36])
@pytest.mark.parametrize("rows", [1, 40])
def test_undeclared_fill_is_refused_and_the_number_in_the_message_mends_it(fill, rows):
    pixels = COUNTS.astype(np.float32)
    pixels[:rows] = fill
    settings = {"mean": (2000,), "std": (1,), "raw": "float", "value_range": (200, 4000)}
    for image in (pixels, tiff(pixels, **GREY)):
        with pytest.raises(UsageError, match="`fill_value`") as caught:
            model(**settings)(image)
        named = float(str(caught.value).split("exactly ")[1].split(". ")[0])
        seen = model(**settings, fill_value=named)(image)[..., 0]
        np.testing.assert_array_equal(seen, np.where(pixels == pixels[0, 0], 0, pixels - 2000))


def test_measurement_that_happens_to_look_like_a_fill_is_read():
    scan = np.arange(-999, 921, dtype=np.int16).reshape(40, 48)
    np.testing.assert_array_equal(model((0,), (1,), raw="integer")(scan)[..., 0], scan)


@pytest.mark.parametrize(
    ("trained", "given", "difference"),
    [
        (COUNTS, 16 * COUNTS, "values"),
        (COUNTS, (COUNTS >> 4).astype(np.uint8), "kind"),
        (COUNTS, COUNTS.astype(np.float32), "kind"),
        (COUNTS / 1, COUNTS / 1e4, "values"),
        (COUNTS / 1e4, COUNTS / 1, "values"),
        (COUNTS / 100 + 273, COUNTS / 100, "values"),
    ],
    ids=["16 bits", "8 bits", "floats", "reflectance", "counts", "Celsius"],
)
def test_raw_image_on_another_scale_is_refused(trained, given, difference):
    kind = "float" if trained.dtype.kind == "f" else "integer"
    preprocess = model((trained.mean(),), raw=kind, value_range=(trained.min(), trained.max()))
    glinting = np.where(COUNTS > 3000, 10 * trained, trained)
    for usual in (trained, glinting, np.full_like(trained, trained.min())):
        assert preprocess(usual).shape == (40, 48, 1)
    with pytest.raises(UsageError, match=f"set `accept` to {difference}"):
        preprocess(given)
    assert preprocess.with_settings({"accept": difference})(given).shape == (40, 48, 1)


def test_setting_that_would_do_nothing_is_refused():
    for preprocess, settings, message in [
        (model(), {"fill_value": 0}, "is for raw images"),
        (model(raw="float"), {"bits": 12}, "is for photos"),
        (model(), {"accept": "value"}, "Did you mean 'values'"),
    ]:
        with pytest.raises(UsageError, match=message):
            preprocess.with_settings(settings)
