"""The image processors of transformers, as our preprocessing."""

import math
import warnings
from typing import Any

from PIL import Image

from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.foreign import pytorch
from shiftjax.weights.foreign.pytorch import Config, require, side_of
from shiftjax.weights.hub import Files

_PROCESSOR = "preprocessor_config.json"


def preprocessing(files: Files, config: Config, usual: Config) -> Preprocessing:
    """Follows ConvNextImageProcessor, which CvT uses, or else ViT's and DINOv2's processors."""
    if (processor := files.read_json(_PROCESSOR)) is None:
        processor = dict(usual)
        warnings.warn(f"{files.location} has no {_PROCESSOR}. Assuming {processor}.", stacklevel=2)
    require(processor, do_resize=True, do_rescale=True)
    if not math.isclose(processor.get("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-4):
        require(processor, rescale_factor=1 / 255)

    size = processor.get("size", 224)
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    is_convnext = kind.startswith("ConvNext") if kind else config["model_type"] == "cvt"
    by_short_side = isinstance(size, dict) and "shortest_edge" in size
    side = side_of("size", [n for n in size.values() if n] if isinstance(size, dict) else size)
    keep_aspect, crop_fraction = by_short_side, 1.0
    if is_convnext:
        keep_aspect = side < 384
        crop_fraction = (processor.get("crop_pct") or 0.875) if keep_aspect else 1.0
    elif processor.get("do_center_crop"):
        crop = processor["crop_size"]
        crop = side_of("crop_size", list(crop.values()) if isinstance(crop, dict) else crop)
        side, crop_fraction = crop, crop / side

    normalises, channels = processor.get("do_normalize", True), config.get("num_channels", 3)
    return Preprocessing(
        image_size=side,
        enlarge=True,
        mean=pytorch.per_channel(processor.get("image_mean", 0.5) if normalises else 0, channels),
        std=pytorch.per_channel(processor.get("image_std", 0.5) if normalises else 1, channels),
        keep_aspect=keep_aspect,
        crop_fraction=crop_fraction,
        interpolation=Image.Resampling(
            processor.get("resample", 3 if is_convnext else 2)
        ).name.lower(),
    )


def usual_processor(config: Config) -> dict[str, Any]:
    """That of the family's published checkpoints."""
    size = {"size": config.get("image_size", 224)}
    if config["model_type"] == "vit":
        return {**size, "resample": 2, "image_mean": 0.5, "image_std": 0.5}
    colours = {"image_mean": pytorch.IMAGENET_MEAN, "image_std": pytorch.IMAGENET_STD}
    if config["model_type"].startswith("dinov2"):
        size = {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224}
    return {**size, "resample": 3, **colours}
