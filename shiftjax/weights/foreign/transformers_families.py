"""Each family's settings and tensors, as transformers saves them.

The names are those in the file. transformers gives some tensors other names in memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from shiftjax.errors import UsageError
from shiftjax.weights.foreign.pytorch import Config, KeyMap, require, side_of, size_of, under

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
_DINOV2_BLOCK: KeyMap = {
    "attention_norm": "norm1",
    "attention_scale": "layer_scale1.lambda1",
    "mlp_norm": "norm2",
    "mlp/expand": "mlp.fc1",
    "mlp/reduce": "mlp.fc2",
    "mlp_scale": "layer_scale2.lambda1",
}
_DINOV2: KeyMap = {
    **_VIT,
    **under("block/", "encoder.layer.{b}.", _DINOV2_BLOCK),
    "register_tokens": "embeddings.register_tokens",
}
# It stands in for hidden patches, in pretraining only.
_MASK_TOKEN = "embeddings.mask_token"
# A classifier reads the class token itself, so this layer is left behind in fine-tuning.
_POOLER = ("pooler.dense.weight", "pooler.dense.bias")


class Family(NamedTuple):
    """How to read one `model_type`."""

    name: str  # ours
    options: Callable[[Config], dict[str, Any]]
    keys: KeyMap  # those of a bare model
    unapplied: tuple[str, ...] = ()  # tensors that it may hold and does not apply to an image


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
        "image_size": size_of("image_size", config["image_size"]),
        "epsilon": config.get("layer_norm_eps", 1e-12),
    }


def _dinov2_options(config: Config) -> dict[str, Any]:
    if config.get("use_swiglu_ffn"):
        raise UsageError("Its MLPs are SwiGLU, as in DINOv2 giant. Only S, B and L are supported.")
    require(config, mlp_ratio=4)
    options = _vit_options(config)
    options["epsilon"] = config.get("layer_norm_eps", 1e-6)
    options["drop_path"] = config.get("drop_path_rate", 0.0)
    if config["model_type"] == "dinov2_with_registers":
        options |= {"registers": config.get("num_register_tokens", 4), "antialias": True}
    return options


FAMILIES = {
    "swin": Family("swin", swin_options, SWIN_KEYS, (_MASK_TOKEN,)),
    "swinv2": Family("swinv2", _swinv2_options, SWIN_KEYS, (_MASK_TOKEN,)),
    "cvt": Family("cvt", _cvt_options, _CVT),
    "vit": Family("vit", _vit_options, _VIT, (_MASK_TOKEN, *_POOLER)),
    "dinov2": Family("dinov2", _dinov2_options, _DINOV2, (_MASK_TOKEN,)),
    "dinov2_with_registers": Family("dinov2", _dinov2_options, _DINOV2, (_MASK_TOKEN,)),
}
