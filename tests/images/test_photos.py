"""The one decoder: files as people have them give the pixels of clean ones."""

import io
import itertools
import pickle
import struct
import sys
import warnings
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageFile

from shiftjax.images import UnreadableImage, as_image, read_image
from shiftjax.limits import PIXELS as MAX_PIXELS
from tests.support.folders import blocks

PIXELS = blocks(32, 48, seed=0)[0]
GREY = PIXELS[..., 0]
EXACT_JPEG = {"quality": 100, "subsampling": 0}


def encoded(image, kind, mode=None, **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    (image.convert(mode) if mode else image).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def png(width, height, depth, colour_type, rows):
    """Pillow writes neither 16-bit colour nor a header without its pixels."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + x for x in rows)), b"IEND"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def heic(pixels):
    photo = pillow_heif.from_pillow(Image.fromarray(pixels))
    photo.save(buffer := io.BytesIO(), quality=-1, chroma=444)
    return buffer.getvalue()


def deep(pixels):
    """Sixteen bits whose lower half is no copy of the upper."""
    return 256 * pixels.astype(np.uint16) + 128


FILES = {
    "rgba": (lambda: encoded(PIXELS, "png", "RGBA"), PIXELS, 0),
    "palette": (lambda: encoded(Image.fromarray(PIXELS).quantize(), "png"), PIXELS, 0),
    "gif": (lambda: encoded(PIXELS, "gif"), PIXELS, 0),
    "webp": (lambda: encoded(PIXELS, "webp", lossless=True), PIXELS, 0),
    "tiff": (lambda: encoded(PIXELS, "tiff", compression="tiff_lzw"), PIXELS, 0),
    "cmyk tiff": (lambda: encoded(PIXELS, "tiff", "CMYK"), PIXELS, 0),
    "cmyk jpeg": (lambda: encoded(PIXELS, "jpeg", "CMYK", **EXACT_JPEG), PIXELS, 2),
    "heic": (lambda: heic(PIXELS), PIXELS, 2),
    "grey and alpha": (lambda: encoded(GREY, "png", "LA"), GREY, 0),
    "deep grey png": (lambda: encoded(deep(GREY), "png"), GREY, 0),
    "deep big-endian tiff": (lambda: encoded(deep(GREY).astype(">u2"), "tiff"), GREY, 0),
    "deep rgb": (lambda: png(48, 32, 16, 2, map(bytes, deep(PIXELS).astype(">u2"))), PIXELS, 0),
    "damaged exif": (lambda: encoded(PIXELS, "png", exif=b"Exif\0\0nonsense"), PIXELS, 0),
}


@pytest.mark.filterwarnings("ignore:An image is read as a photo")
@pytest.mark.parametrize("kind", FILES)
def test_file_gives_the_clean_pixels_whatever_its_name(kind, tmp_path):
    make, expected, tolerance = FILES[kind]
    (path := tmp_path / "é 1.JPEG").write_bytes(make())
    for image in (read_image(path), read_image(path.read_bytes()), as_image(read_image(path))):
        np.testing.assert_allclose(np.asarray(image, int), expected, atol=tolerance)


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photo_is_turned_upright_once(kind, orientation):
    p, t = PIXELS, PIXELS.swapaxes(0, 1)
    stored = [p, p[:, ::-1], p[::-1, ::-1], p[::-1], t, t[::-1], t[::-1, ::-1], t[:, ::-1]]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"jpeg": EXACT_JPEG, "webp": {"lossless": True}}.get(kind, {})
    image = read_image(encoded(stored[orientation - 1], kind, exif=exif, **options))
    for again in (image, as_image(image), as_image(image.copy())):
        np.testing.assert_allclose(np.asarray(again, int), PIXELS, atol=3)


def test_transparency_shows_white_and_not_the_hidden_colour():
    rgba = np.array([[[9, 80, 7, 0], [0, 0, 0, 51], [9, 80, 7, 255]]], np.uint8)
    shown = [[[255] * 3, [204] * 3, [9, 80, 7]]]
    palette = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    palette.putpalette(rgba[..., :3].tobytes())
    files = [encoded(rgba, "png"), encoded(palette, "png", transparency=rgba[..., 3].tobytes())]
    for image in (*map(read_image, files), as_image(rgba)):
        assert np.asarray(image).tolist() == shown


def test_cmyk_follows_its_profile():
    """In this profile only the black ink shows, so full cyan is white paper."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    lab = b"".join(
        bytes([255 - 255 * k, 128, 128]) for *_, k in itertools.product((0, 1), repeat=4)
    )
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + 4 * ramp + lab + 3 * ramp
    header = (
        struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    )
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    for stored, expected in [(profile, (255, 255, 255)), (b"damaged", (0, 255, 255))]:
        image = read_image(encoded(cyan, "tiff", icc_profile=stored))
        np.testing.assert_allclose(image.getpixel((0, 0)), expected, atol=2)


@pytest.mark.parametrize(("at_least", "short"), [(None, 400), (201, 400), (200, 200), (10, 50)])
def test_jpeg_is_reduced_as_far_as_its_short_side_allows(at_least, short):
    image = read_image(encoded(Image.new("RGB", (800, 400)), "jpeg"), at_least=at_least)
    assert image.size == (2 * short, short)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff", "bmp", "gif", "heic"])
def test_truncated_file_is_named(kind):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    data = heic(noise) if kind == "heic" else encoded(noise, kind)
    for length in (0, len(data) * 2 // 3):
        with pytest.raises(UnreadableImage, match="example 7") as caught:
            read_image(data[:length], name="example 7", at_least=8)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (UnreadableImage, str(caught.value))


@pytest.mark.parametrize("height", [MAX_PIXELS // 10_000 + 1, 100_000])
def test_image_past_the_limit_is_refused_undecoded(height, monkeypatch):
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    with pytest.raises(UnreadableImage, match=f"huge.png: It has more than {MAX_PIXELS:,} pixels"):
        read_image(png(10_000, height, 8, 0, []), name="huge.png")


def test_image_at_the_limit_is_read_without_a_warning():
    height = MAX_PIXELS // 10_000
    with warnings.catch_warnings(action="error"):
        assert read_image(png(10_000, height, 1, 0, [bytes(1250)] * height)).height == height


def test_heic_without_its_extra_names_it(monkeypatch):
    data = heic(PIXELS)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnreadableImage, match=r'photo.jpg: .*pip install "\.\[heic\]"'):
        read_image(data, name="photo.jpg")
