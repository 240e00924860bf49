"""Small folders of images and masks."""

import numpy as np
from PIL import Image, PngImagePlugin

COLOURS = np.array([[20, 20, 20], [230, 40, 40], [40, 60, 230]], np.uint8)


def blocks(height, width, seed):
    """An image of coloured blocks of eight pixels, and the mask that names their three colours."""
    coarse = np.random.default_rng(seed).integers(3, size=(height // 8 + 1, width // 8 + 1))
    mask = np.kron(coarse, np.ones((8, 8), int))[:height, :width].astype(np.uint8)
    return COLOURS[mask], mask


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_folder(
    root, sizes=((24, 32),) * 2, *, encode=None, layout="{kind}/{split}", splits=("train", "val")
):
    """Writes an image and a mask of each size into each split. Returns the masks' classes.

    The splits have the same pixels in files that differ, since copies would be refused.
    """
    examples = [blocks(*size, seed) for seed, size in enumerate(sizes)]
    for split in splits:
        images, masks = (root / layout.format(kind=x, split=split) for x in ("images", "masks"))
        for i, (image, mask) in enumerate(examples):
            (note := PngImagePlugin.PngInfo()).add_text("Title", split)
            save(image, images / f"{i:02}.png", pnginfo=note)
            save(encode(mask) if encode else mask, masks / f"{i:02}.png")
    return [mask for _, mask in examples]
