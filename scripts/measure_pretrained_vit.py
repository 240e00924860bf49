"""Measures ViT-B/16 with its published weights under small shifts, with and without A-token.

python -m scripts.measure_pretrained_vit PHOTOS

PHOTOS holds ImageNet photos with a short side of 256, at any depth, each named by its class index.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import shiftjax

SOURCE = "google/vit-base-patch16-224"
SIDE, MAX_SHIFT, BATCH_SIZE = 224, 7, 10

Classifier = Callable[[list[Image.Image]], np.ndarray]


def classifier(adaptive: bool) -> Classifier:
    model, variables = shiftjax.load(SOURCE, adaptive=adaptive)
    preprocess, apply = shiftjax.metadata(SOURCE).preprocessing, jax.jit(model.apply)
    return lambda photos: np.asarray(apply(variables, np.stack([preprocess(x) for x in photos])))


def logits(classify: Classifier, photos: list[Image.Image]) -> np.ndarray:
    starts = range(0, len(photos), BATCH_SIZE)
    return np.concatenate([classify(photos[start : start + BATCH_SIZE]) for start in starts])


def crop(photo: Image.Image, shift: np.ndarray) -> Image.Image:
    left, top = (np.array(photo.size) - SIDE) // 2 + shift
    return photo.crop((left, top, left + SIDE, top + SIDE))


def main(folder: Path) -> None:
    paths = sorted(folder.rglob("*.jpg"))
    photos = [Image.open(path).convert("RGB") for path in paths]
    labels = np.array([int(path.stem) for path in paths])
    shifts = np.random.default_rng(0).integers(-MAX_SHIFT, MAX_SHIFT + 1, (len(photos), 2))
    centred = [crop(photo, np.zeros(2, int)) for photo in photos]
    moved = list(map(crop, photos, shifts))

    print(f"{len(photos)} photos")
    for name, classify in {"baseline": classifier(False), "adaptive": classifier(True)}.items():
        whole, first, second = (logits(classify, views) for views in (photos, centred, moved))
        crops = np.stack([first, second]).argmax(axis=-1)
        print(
            f"{name}: top-1 {np.mean(whole.argmax(axis=-1) == labels):.1%} on whole photos and "
            f"{np.mean(crops == labels):.1%} on crops. Between two crops, the RMS logit difference "
            f"is {np.sqrt(np.mean((first - second) ** 2)):.4f} and "
            f"{np.mean(crops[0] == crops[1]):.1%} of labels agree.",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures the pretrained ViT-B/16 on photos.")
    parser.add_argument("photos", type=Path)
    main(parser.parse_args().photos)
