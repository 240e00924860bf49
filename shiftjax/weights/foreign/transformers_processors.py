"""The image processors of transformers, as our preprocessing."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.foreign import pytorch
from shiftjax.weights.foreign.pytorch import Config, side_of, size_of
from shiftjax.weights.hub import Files

_PROCESSOR = "preprocessor_config.json"


def preprocessing(files: Files, config: Config, usual: Config) -> Preprocessing:
    """Follows ConvNextImageProcessor, which CvT uses, or else ViT's and DINOv2's processors."""
    processor, folder = files.read_json(_PROCESSOR), Path(files.location)
    if processor is None and not files.on_hub and folder.name.startswith("checkpoint-"):
        processor = Files.at(folder.parent).read_json(_PROCESSOR)  # saved once, for all its steps
    if processor is None:
        processor = dict(usual)
        warnings.warn(f"{files.location} has no {_PROCESSOR}. Assuming {processor}.", stacklevel=2)
    size = processor.get("size", 224)
    if resizes := processor.get("do_resize", True):
        size = size if not isinstance(size, dict) else {key: n for key, n in size.items() if n}
    else:  # its users did that themselves
        size = (
            processor["crop_size"]
            if processor.get("do_center_crop")
            else config.get("image_size", 224)
        )
        warnings.warn(
            f"{files.location} does not resize, so images are fitted to {size}.", stacklevel=2
        )
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    is_convnext = kind.startswith("ConvNext") if kind else config["model_type"] == "cvt"
    keep_aspect, crop_fraction = isinstance(size, dict) and "shortest_edge" in size, 1.0
    size = side_of("size", list(size.values())) if keep_aspect else size_of("size", size)
    if is_convnext and resizes:
        keep_aspect = side_of("size", size) < 384
        crop_fraction = (processor.get("crop_pct") or 0.875) if keep_aspect else 1.0
    elif processor.get("do_center_crop"):
        crop = size_of("crop_size", processor["crop_size"])
        if np.ptp(fractions := np.divide(crop, size)):
            raise UsageError(
                f"It crops {crop} out of {size}, and only one shape for both is supported."
            )
        size, crop_fraction = crop, float(np.max(fractions))

    mean, std = _colours(files, processor, config.get("num_channels", 3))
    return Preprocessing(
        image_size=size,
        enlarge=True,
        **pytorch.colours(mean, std),
        keep_aspect=keep_aspect or not resizes,
        crop_fraction=crop_fraction,
        interpolation=Image.Resampling(
            processor.get("resample", 3 if is_convnext else 2)
        ).name.lower(),
    )


def _colours(files: Files, processor: Config, channels: int) -> list[tuple[float, ...]]:
    """The mean and the deviation on a scale of 0 to 1, whatever scale the processor works on."""
    normalises = processor.get("do_normalize", True)
    mean = pytorch.per_channel(processor.get("image_mean", 0.5) if normalises else 0, channels)
    std = pytorch.per_channel(processor.get("image_std", 0.5) if normalises else 1, channels)
    white = 255 * processor.get("rescale_factor", 1 / 255)
    if not processor.get("do_rescale", True):
        # It is switched off for pixels from 0 to 1, as from ToTensor, or for a mean in grey levels.
        white = 255 if max(*mean, *std) > 1 or not normalises else 1
        warnings.warn(
            f"{files.location} does not rescale, so its pixels are taken to run from 0 to {white}. "
            f"If they do not, set do_rescale and rescale_factor in its {_PROCESSOR}.",
            stacklevel=2,
        )
    white = 1 if math.isclose(white, 1, rel_tol=1e-4) else white
    return [tuple(x / white for x in values) for values in (mean, std)]


def usual_processor(config: Config) -> dict[str, Any]:
    """That of the family's published checkpoints."""
    size = {"size": config.get("image_size", 224)}
    if config["model_type"] == "vit":
        return {**size, "resample": 2, "image_mean": 0.5, "image_std": 0.5}
    colours = {"image_mean": pytorch.IMAGENET_MEAN, "image_std": pytorch.IMAGENET_STD}
    if config["model_type"].startswith("dinov2"):
        size = {"size": {"shortest_edge": 256}, "do_center_crop": True, "crop_size": 224}
    return {**size, "resample": 3, **colours}
