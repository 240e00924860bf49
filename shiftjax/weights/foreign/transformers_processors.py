"""The image processors of transformers, as our preprocessing."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Pair
from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.foreign import pytorch
from shiftjax.weights.foreign.pytorch import Config, side_of, size_of
from shiftjax.weights.hub import Files

_PROCESSOR = "preprocessor_config.json"
_IMAGENET = {"image_mean": pytorch.IMAGENET_MEAN, "image_std": pytorch.IMAGENET_STD}
_CROPPING = {"do_center_crop": True, "crop_size": 224, "resample": 3}
_CLIP = {
    **_CROPPING,
    "default_to_square": False,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# The processors whose steps are known, each with its defaults where those are not ViT's.
_KINDS: dict[str, Config] = {
    "ViT": {},
    "Beit": {"resample": 3},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "ConvNext": {"size": 384, "resample": 3},
    "DeiT": {**_CROPPING, "size": 256},
    "Segformer": {**_IMAGENET, "size": 512},
    "Siglip": {"resample": 3},
}
_OTHER_STEPS = ("do_pad", "do_flip_channel_order", "use_square_size")


def preprocessing(files: Files, config: Config, usual: Config) -> Preprocessing:
    """Follows a checkpoint's processor, or else the `usual` one. What it leaves open is assumed."""
    stored, folder, assumed = files.read_json(_PROCESSOR), Path(files.location), []
    is_step = folder.name.startswith("checkpoint-") or (folder / "trainer_state.json").exists()
    if stored is None and not files.on_hub and is_step:
        stored = Files.at(folder.parent).read_json(_PROCESSOR)  # saved once, for all its steps
    if stored is None:
        stored = dict(usual)
        warnings.warn(f"{files.location} has no {_PROCESSOR}. Assuming {stored}.", stacklevel=2)
        assumed += ["normalisation"] * (config["model_type"] == "vit")  # DINO's is not Google's
    kind = _kind(stored) or _kind(usual)
    given = {key: x for key, x in stored.items() if x is not None or key.startswith("do_")}
    processor = {**_KINDS.get(kind, {}), **given}
    is_limited = isinstance(sides := processor.get("size"), dict) and sides.get("longest_edge")
    if kind not in _KINDS or is_limited or any(map(processor.get, _OTHER_STEPS)):
        assumed.append("steps")
    crops = processor.get("do_center_crop") and kind != "ConvNext"
    crop = size_of("crop_size", processor["crop_size"]) if crops else None

    size: Any
    crop_fraction = 1.0
    if not processor.get("do_resize", True):  # its users did that themselves
        size, keep_aspect = crop or size_of("image_size", config.get("image_size", 224)), True
        assumed.append("resize")
    elif kind == "ConvNext":
        keep_aspect = (size := side_of("size", _size(processor)[0])) < 384
        crop_fraction = (processor.get("crop_pct") or 0.875) if keep_aspect else 1.0
    else:
        size, keep_aspect = _size(processor)
        if crop and np.ptp(fractions := np.divide(crop, size)):
            raise UsageError(
                f"It crops {crop} out of {size}, and only one shape for both is supported."
            )
        if crop:
            size, crop_fraction = crop, float(np.max(fractions))
        elif keep_aspect:
            assumed.append("crop")

    return Preprocessing(
        image_size=size,
        enlarge=True,
        **pytorch.colours(*_colours(files, processor, config.get("num_channels", 3))),
        keep_aspect=keep_aspect,
        crop_fraction=crop_fraction,
        interpolation=Image.Resampling(processor.get("resample", 2)).name.lower(),
        assumed=tuple(assumed),
    )


def _kind(processor: Config) -> str:
    name = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    return re.sub("^Auto|(ImageProcessor|FeatureExtractor).*", "", name)


def _size(processor: Config) -> tuple[int | Pair, bool]:
    """Returns the size that a processor scales to, and whether that is only the short side's."""
    if not isinstance(size := processor.get("size", 224), dict):
        is_square = np.ndim(size) > 0 or processor.get("default_to_square") is not False
        return size_of("size", size), not is_square
    if size.get("shortest_edge"):
        return side_of("size", size["shortest_edge"]), True
    if not (size.get("height") and size.get("width")):
        raise UsageError(
            f"Its size is {size}, and only a shortest_edge, or a height and a width, are supported."
        )
    return size_of("size", size), False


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
    family, size = config["model_type"], config.get("image_size", 224)
    kind = "Bit" if family.startswith("dinov2") else "ConvNext" if family == "cvt" else "ViT"
    usual = {
        "image_processor_type": f"{kind}ImageProcessor",
        "size": 256 if kind == "Bit" else size,
    }
    if family == "vit":
        return {**usual, "resample": 2, "image_mean": 0.5, "image_std": 0.5}
    return {**usual, "resample": 3, **_IMAGENET}
