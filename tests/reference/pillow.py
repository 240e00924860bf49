"""RandAugment's operations, done by Pillow on one image."""

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def operation(name, image, level, fill, interpolation="bicubic"):
    strength, method = abs(level), Image.Resampling[interpolation.upper()]
    across, down = (round(0.45 * level * n) for n in image.size)

    def affine(*matrix):
        return image.transform(image.size, Image.Transform.AFFINE, matrix, method, fillcolor=fill)

    if name in ("color", "contrast", "brightness", "sharpness"):
        return getattr(ImageEnhance, name.title())(image).enhance(max(1 + 0.9 * level, 0.1))
    return {
        "auto_contrast": lambda: ImageOps.autocontrast(image),
        "equalize": lambda: ImageOps.equalize(image),
        "invert": lambda: ImageOps.invert(image),
        "posterize": lambda: image.point(lambda x: x & -(16 << int(4 * strength))),
        "solarize": lambda: ImageOps.solarize(image, 256 - int(256 * strength)),
        "solarize_add": lambda: image.point(lambda x: x + int(110 * strength) * (x < 128)),
        "rotate": lambda: image.rotate(30 * level, method, fillcolor=fill),
        "shear_x": lambda: affine(1, 0.3 * level, 0, 0, 1, 0),
        "shear_y": lambda: affine(1, 0, 0, 0.3 * level, 1, 0),
        "translate_x": lambda: affine(1, 0, across, 0, 1, 0),
        "translate_y": lambda: affine(1, 0, 0, 0, 1, down),
    }[name]()


def rand_augment(pixels, steps, fill, interpolation="bicubic"):
    """Applies `(name, level)` in turn to `(height, width, channels)`."""
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    for name, level in steps:
        image = operation(name, image, level, fill, interpolation)
    return np.atleast_3d(np.asarray(image))
