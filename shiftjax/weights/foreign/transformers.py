"""Swin, SwinV2, CvT and ViT classifiers as transformers saves them.

The names are those in the file. transformers gives some tensors other names in memory.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.models.registry import nearest_name
from shiftjax.preprocessing import Preprocessing
from shiftjax.weights.description import Description, Metadata, Saved, Variables
from shiftjax.weights.files import Files
from shiftjax.weights.foreign import pytorch
from shiftjax.weights.foreign.pytorch import KeyMap, require, side_of, under
from shiftjax.weights.tensors import assemble

Config = Mapping[str, Any]

_PROCESSOR = "preprocessor_config.json"
_PARTS = ("query", "key", "value")
_BLOCK: KeyMap = {
    "attention_norm": "layernorm_before",
    "attention/output": "attention.output.dense",
    "mlp_norm": "layernorm_after",
    "mlp/expand": "intermediate.dense",
    "mlp/reduce": "output.dense",
}
_SWIN_ATTENTION: KeyMap = {
    "qkv": _PARTS,
    "positions/table": "relative_position_bias_table",
    # SwinV2's own.
    "query_bias": "query.bias",
    "value_bias": "value.bias",
    "log_scale": "logit_scale",
    "positions/expand": "continuous_position_bias_mlp.0",
    "positions/reduce": "continuous_position_bias_mlp.2",
}
SWIN_KEYS: KeyMap = {
    "tokenizer": "embeddings.patch_embeddings.projection",
    "tokenizer_norm": "embeddings.norm",
    **under("stage/block/", "encoder.layers.{s}.blocks.{b}.", _BLOCK),
    **under(
        "stage/block/attention/", "encoder.layers.{s}.blocks.{b}.attention.self.", _SWIN_ATTENTION
    ),
    "merging": "encoder.layers.{s}.downsample.reduction",
    "merging/norm": "encoder.layers.{s}.downsample.norm",
    "norm": "layernorm",
}
_CVT_ATTENTION: KeyMap = {
    key: name
    for part in _PARTS
    for key, name in [
        (f"{part}_pooling", f"convolution_projection_{part}.convolution_projection.convolution"),
        (f"{part}_norm", f"convolution_projection_{part}.convolution_projection.normalization"),
        (part, f"projection_{part}"),
    ]
}
_CVT: KeyMap = {
    "tokenizer": "encoder.stages.0.embedding.convolution_embeddings.projection",
    "merging": "encoder.stages.{next}.embedding.convolution_embeddings.projection",
    "stage/norm": "encoder.stages.{s}.embedding.convolution_embeddings.normalization",
    "class_token": "encoder.stages.{s}.cls_token",
    **under("stage/block/", "encoder.stages.{s}.layers.{b}.", _BLOCK),
    **under(
        "stage/block/attention/",
        "encoder.stages.{s}.layers.{b}.attention.attention.",
        _CVT_ATTENTION,
    ),
}
_VIT: KeyMap = {
    "tokenizer": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "position_embedding": "embeddings.position_embeddings",
    **under("block/", "encoder.layer.{b}.", _BLOCK),
    **under("block/", "encoder.layer.{b}.attention.attention.", {"qkv": _PARTS}),
    "block/output": "encoder.layer.{b}.attention.output.dense",
    "norm": "layernorm",
}


def swin_options(config: Config) -> dict[str, Any]:
    require(config, mlp_ratio=4, qkv_bias=True, hidden_act="gelu", layer_norm_eps=1e-5)
    require(config, use_absolute_embeddings=False)
    return {
        "width": config["embed_dim"],
        "depths": config["depths"],
        "num_heads": config["num_heads"],
        "patch": side_of("patch_size", config["patch_size"]),
        "window": config["window_size"],
        "drop_path": config.get("drop_path_rate", 0.1),
    }


def _swinv2_options(config: Config) -> dict[str, Any]:
    windows = (config.get("pretrained_window_sizes") or [])[: len(config["depths"])]
    # transformers adds its mask of 100 twice.
    own = {"pretrained_windows": windows if any(windows) else None, "mask_penalty": 200.0}
    return swin_options(config) | own


def _cvt_options(config: Config) -> dict[str, Any]:
    stages, patch = len(config["depth"]), config["patch_stride"][0]

    def by_stage(first: Any, later: Any = None) -> list[Any]:
        return [first, *[first if later is None else later] * (stages - 1)]

    require(
        config,
        patch_sizes=by_stage(2 * patch - 1, 3),
        patch_stride=by_stage(patch, 2),
        patch_padding=by_stage(patch // 2, 1),
        cls_token=by_stage(True, False)[::-1],
        mlp_ratio=by_stage(4),
        qkv_bias=by_stage(True),
        qkv_projection_method=by_stage("dw_bn"),
        kernel_qkv=by_stage(3),
        stride_q=by_stage(1),
        stride_kv=by_stage(2),
        padding_q=by_stage(1),
        padding_kv=by_stage(1),
    )
    return {
        "widths": config["embed_dim"],
        "depths": config["depth"],
        "num_heads": config["num_heads"],
        "patch": patch,
        "drop_path": config.get("drop_path_rate", [0.1])[-1],
    }


def _vit_options(config: Config) -> dict[str, Any]:
    require(config, intermediate_size=4 * config["hidden_size"], qkv_bias=True, hidden_act="gelu")
    return {
        "width": config["hidden_size"],
        "depths": (config["num_hidden_layers"],),
        "num_heads": (config["num_attention_heads"],),
        "patch": side_of("patch_size", config["patch_size"]),
        "image_size": side_of("image_size", config["image_size"]),
        "epsilon": config.get("layer_norm_eps", 1e-12),
    }


_FAMILIES: dict[str, tuple[Callable[[Config], dict[str, Any]], KeyMap]] = {
    "swin": (swin_options, SWIN_KEYS),
    "swinv2": (_swinv2_options, SWIN_KEYS),
    "cvt": (_cvt_options, _CVT),
    "vit": (_vit_options, _VIT),
}


def open_checkpoint(files: Files, config: Config) -> Saved:
    family = config["model_type"]
    architecture = (config.get("architectures") or [f"{family}ForImageClassification"])[0]
    kind = architecture.lower().removeprefix(family)
    if family not in _FAMILIES or kind not in ("forimageclassification", "model"):
        raise UsageError(
            f"Its architecture is {architecture}. From transformers, Swin, Swinv2, Cvt and ViT are "
            "supported, bare or ForImageClassification, and UperNet on Swin."
        )
    read_options, keys = _FAMILIES[family]
    names: tuple[str, ...] = ()
    if kind != "model":
        keys, names = under("", f"{family}.", keys), class_names(config)
    # CvT's last norm belongs to its classifier.
    keys = {"norm": "layernorm", "head": "classifier", **keys}

    options = {**read_options(config), "num_classes": len(names) or None}
    # transformers itself takes one label for a regression.
    problem = config.get("problem_type") or ("regression" if len(names) == 1 else "single_label")
    metadata = Metadata(
        names,
        preprocessing(files, config, _usual_processor(config)),
        problem.removesuffix("_classification"),
    )
    description = Description.of(nearest_name(family, options), options, metadata)

    def read() -> Variables:
        tensors = pytorch.read_weights(files)
        return assemble(tensors, pytorch.origins(description, keys), files.location)

    return Saved(description, read)


def class_names(config: Config) -> tuple[str, ...]:
    if (labels := config.get("id2label")) is None:  # transformers leaves its default out
        return tuple(f"LABEL_{i}" for i in range(config.get("num_labels", 2)))
    if sorted(map(int, labels)) != list(range(len(labels))):
        raise UsageError("Its id2label must number the classes from 0, without gaps.")
    return tuple(str(labels[key]) for key in sorted(labels, key=int))


def preprocessing(files: Files, config: Config, usual: Config) -> Preprocessing:
    """Follows ConvNextImageProcessor, which CvT uses, or else ViTImageProcessor."""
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


def _usual_processor(config: Config) -> dict[str, Any]:
    """That of the family's published checkpoints."""
    size = {"size": config.get("image_size", 224)}
    if config["model_type"] == "vit":
        return {**size, "resample": 2, "image_mean": 0.5, "image_std": 0.5}
    colours = {"image_mean": pytorch.IMAGENET_MEAN, "image_std": pytorch.IMAGENET_STD}
    return {**size, "resample": 3, **colours}
