"""TIFF files with the tags and the pages that GDAL gives them."""

import io

import tifffile


def geotiff(pixels, *, nodata=None, valid=None, has_overview=False, orientation=1, **options):
    """The bytes of a file of `pixels` `(height, width, bands)`, with `valid` as its mask."""
    bands = pixels.shape[2]
    tags = [(274, "H", 1, orientation), *[(42113, "s", 0, str(nodata))] * (nodata is not None)]
    options.setdefault("photometric", "rgb" if bands == 3 else "minisblack")
    options |= {"planarconfig": "contig"} if bands > 1 else {}
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for reduced in range(1 + has_overview):
            part = (slice(None, None, 1 + reduced),) * 2
            page = pixels[part] if bands > 1 else pixels[part][..., 0]
            writer.write(page, subfiletype=reduced, extratags=tags, metadata=None, **options)
            if valid is not None:
                writer.write(
                    valid[part], photometric="mask", subfiletype=4 + reduced, metadata=None
                )
    return file.getvalue()
