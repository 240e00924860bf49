"""Compares published checkpoints with timm and transformers, on real photos.

pip install torch torchvision timm transformers
python -m scripts.check_published PHOTOS [--count=25] [SOURCE ...]

PHOTOS holds JPEG files at any depth. Each side prepares them with its own preprocessing. An error
is a photo's largest difference over its largest value, and the worst photo's is printed.
"""

import argparse
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import timm
import torch
import transformers
from PIL import Image

import shiftjax

TOLERANCE, BATCH_SIZE = 1e-4, 5
CLASSIFIERS = (
    "google/vit-base-patch16-224",
    "microsoft/swin-tiny-patch4-window7-224",
    "timm/swin_tiny_patch4_window7_224.ms_in1k",
)
BARE = ("facebook/dinov2-small", "facebook/dinov2-with-registers-small")
# For the bare models: another square with the short side that it is cropped from, and an oblong
# that the patch does not divide.
SQUARE, SHORT_SIDE, OBLONG = 336, 384, (180, 250)

Outputs = dict[str, Any]
Preprocess = Callable[[Image.Image], np.ndarray]


class Pipeline(NamedTuple):
    """From a photo to pixels `(height, width, 3)`, and from a batch of those to named outputs."""

    preprocess: Preprocess
    apply: Callable[[np.ndarray], Outputs]


def ours(source: str, **options: Any) -> Pipeline:
    model, variables = shiftjax.load(source, **options)

    def outputs(model: Any, images: jax.Array) -> Outputs:
        if model.num_classes:
            return {"logits": model(images)}
        return {
            "pooled": model(images),
            "dense": model.features(images, normalised=True)[-1].tokens,
        }

    apply = jax.jit(functools.partial(model.apply, method=outputs))
    return Pipeline(
        shiftjax.metadata(source, **options).preprocessing, lambda x: apply(variables, x)
    )


def of_timm(source: str) -> Pipeline:
    model = timm.create_model(f"hf-hub:{source}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return Pipeline(
        lambda photo: transform(photo).permute(1, 2, 0).numpy(),
        lambda x: {"logits": model(channels_first(x))},
    )


def of_transformers(source: str, **settings: Any) -> Pipeline:
    """The `settings` replace those of the checkpoint's image processor."""
    kind = (
        transformers.AutoModel if source in BARE else transformers.AutoModelForImageClassification
    )
    model = kind.from_pretrained(source)
    processor = transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **settings)

    def outputs(images: np.ndarray) -> Outputs:
        output = model(channels_first(images))
        if source not in BARE:
            return {"logits": output.logits}
        leading = 1 + getattr(model.config, "num_register_tokens", 0)
        return {"pooled": output.pooler_output, "dense": output.last_hidden_state[:, leading:]}

    return Pipeline(lambda photo: processor(photo).pixel_values[0].transpose(1, 2, 0), outputs)


def channels_first(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def pairs(source: str) -> Iterator[tuple[Pipeline, Pipeline]]:
    """Our pipeline and the reference's, for each size that is checked."""
    usual = ours(source)
    yield usual, of_timm(source) if source.startswith("timm/") else of_transformers(source)
    if source in BARE:
        yield (
            ours(source, image_size=SQUARE),
            of_transformers(source, size={"shortest_edge": SHORT_SIDE}, crop_size=SQUARE),
        )
        # Our preprocessing makes only squares, so here both models get the reference's pixels.
        oblong = of_transformers(source, crop_size={"height": OBLONG[0], "width": OBLONG[1]})
        yield usual._replace(preprocess=oblong.preprocess), oblong


@torch.no_grad()
def run(pipeline: Pipeline, photos: list[Image.Image]) -> dict[str, np.ndarray]:
    pixels = np.stack([pipeline.preprocess(photo) for photo in photos])
    starts = range(0, len(photos), BATCH_SIZE)
    batches = [pipeline.apply(pixels[start : start + BATCH_SIZE]) for start in starts]
    outputs = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return {"pixels": pixels, **outputs}


def worst_error(actual: np.ndarray, expected: np.ndarray) -> float:
    actual, expected = (x.reshape(len(x), -1) for x in (actual, expected))
    return float(np.max(np.abs(actual - expected).max(axis=1) / np.abs(expected).max(axis=1)))


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares published checkpoints on photos.")
    parser.add_argument("photos", type=Path)
    parser.add_argument("sources", nargs="*", help="the checkpoints (default: all that are listed)")
    parser.add_argument("--count", type=int, default=25, help="how many photos, evenly spaced")
    flags = parser.parse_intermixed_args()
    if not (paths := sorted(flags.photos.rglob("*.jpg"))):
        parser.error(f"{flags.photos} holds no .jpg file")
    if flags.count < 1:
        parser.error("--count must be at least 1")
    paths = paths[:: max(len(paths) // flags.count, 1)][: flags.count]
    photos = [Image.open(path).convert("RGB") for path in paths]
    transformers.logging.disable_progress_bar()

    print(f"{len(photos)} photos, transformers {transformers.__version__}, timm {timm.__version__}")
    failed = set()
    for source in flags.sources or (*CLASSIFIERS, *BARE):
        for pair in pairs(source):
            actual, expected = (run(pipeline, photos) for pipeline in pair)
            errors = {key: worst_error(actual[key], expected[key]) for key in expected}
            _, height, width, _ = expected["pixels"].shape
            figures = "  ".join(f"{key} {error:.1e}" for key, error in errors.items())
            print(f"{source:44}{height}×{width}  {figures}", flush=True)
            if not all(error < TOLERANCE for error in errors.values()):
                failed.add(source)
    print(f"Above {TOLERANCE}: {', '.join(sorted(failed)) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
