"""Models by name."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from shiftjax import limits
from shiftjax.errors import UsageError, check_integer, unknown
from shiftjax.frames.frame import check_frame
from shiftjax.layers import GridPolicy
from shiftjax.layers.policy import CHOOSERS
from shiftjax.models import cvt, dinov2, mvitv2, swin, swinv2, vit
from shiftjax.models.backbone import Backbone
from shiftjax.models.framed_model import FramedModel
from shiftjax.models.unet import UNet
from shiftjax.models.upernet import UperNet

Network: TypeAlias = Backbone | UperNet | UNet
Model: TypeAlias = Network | FramedModel

ADAPTIVE_PREFIX = "a_"
SEGMENTER_SUFFIX = "_upernet"
UNET_SUFFIX = "_unet"
POLICY_OPTIONS = tuple(field.name for field in dataclasses.fields(GridPolicy))
FRAME_OPTIONS = ("frame", "views")

_BASELINES: dict[str, Any] = {
    "swin_micro": swin.swin_micro,
    "swin_t": swin.swin_t,
    "swin_s": swin.swin_s,
    "swin_b": swin.swin_b,
    "swinv2_micro": swinv2.swinv2_micro,
    "swinv2_t": swinv2.swinv2_t,
    "cvt_micro": cvt.cvt_micro,
    "cvt_13": cvt.cvt_13,
    "mvitv2_micro": mvitv2.mvitv2_micro,
    "mvitv2_t": mvitv2.mvitv2_t,
    "vit_b16": vit.vit_b16,
    "dinov2_s14": dinov2.dinov2_s14,
    "dinov2_b14": dinov2.dinov2_b14,
    "dinov2_l14": dinov2.dinov2_l14,
}
# Each goes round any backbone of its `family`, and its other fields are options too.
_DECODERS: dict[str, Any] = {SEGMENTER_SUFFIX: UperNet, UNET_SUFFIX: UNet}
_DTYPES = ("float32", "bfloat16", "float16", "float64")


def list_models() -> list[str]:
    """Returns the names that `create_model` knows.

    Example:
        >>> list_models()[:2]
        ['swin_micro', 'a_swin_micro']
    """
    families = {}
    for name, variant in _BASELINES.items():
        families[name] = variant.func
        if variant.func.can_be_equivariant:  # the prefix stands for the promises
            families[ADAPTIVE_PREFIX + name] = variant.func
    return list(families) + [
        name + suffix
        for suffix, decoder in _DECODERS.items()
        for name, family in families.items()
        if issubclass(family, decoder.family)
    ]


def create_model(name: str, **options: Any) -> Model:
    """Returns the linen module of this name, without variables.

    The prefix `a_` makes a published baseline adaptive, and adds no parameters. The suffix
    `_upernet` makes it a segmenter, and `_unet` makes a Swin or a SwinV2 a map from fields to
    fields. The manual's tables give each model's size and each option's meaning and default.

    Args:
        name: One of `list_models()`. Micro models are for 32×32 images.
        **options: For every model, `num_classes` (None for pooled features), `dtype`, `remat`,
            `depths`, `num_heads`, `patch`, `drop_path` and `initializer`, the `frame` and `views`
            of `shiftjax.framed`, and any field of `layers.GridPolicy`, such as `boundary`,
            `anchor` or `landmark`. Each family and decoder adds its own:

            - Swin: `width`, `window`, `shift_first`, `square_windows` and `whole_windows`.
            - SwinV2: Swin's, `pretrained_windows` and `mask_penalty`.
            - CvT: `widths`.
            - MViTv2: `width`, `key_stride` and `image_size`.
            - ViT: `width`, `image_size` and `epsilon`.
            - DINOv2: ViT's, `registers` and `antialias`.
            - `_upernet`: `decoder_width`, `auxiliary_width`, `bins`, `head_dropout` and `stretch`.
            - `_unet`: `out_channels`, `history`, `residual`, `conserved` and `stencil`, and no
                `num_classes`.

    Returns:
        A module that takes floating-point `(batch, height, width, channels)`. A Swin, a SwinV2 and
        their U-Nets also take one or three axes of space, and `init` makes the parameters for its
        input's. A classifier gives `(batch, num_classes)`, and the others a map of the input's
        size. `train=True` turns drop-path on and needs `rngs={"dropout": key}`, and with
        BatchNorm, as in CvT, `mutable="batch_stats"`. Its `stride` is the total stride,
        `stage_widths` has the width of a token in each stage, and the method `features` returns a
        `Level` for each.

    Example:
        >>> import jax
        >>> model = create_model("a_swin_micro", num_classes=10)
        >>> images = jnp.zeros((2, 32, 32, 3))
        >>> jax.eval_shape(model.init_with_output, jax.random.key(0), images)[0].shape
        (2, 10)
    """
    valid = option_names(name)
    for option in options:
        if option not in valid:
            raise unknown("model option", option, valid)
    frame, views = options.pop("frame", None), options.pop("views", 1)
    check_frame(frame, views)
    network: Network = _network(name, options)
    return network if frame is None else FramedModel.of(network, frame, views)


def _network(name: str, options: dict[str, Any]) -> Any:
    if options.get("num_classes") is not None:
        check_integer("num_classes", options["num_classes"], maximum=limits.CLASSES)
    if (dtype := options.pop("dtype", None)) is not None:
        options["dtype"] = _floating_dtype(dtype)

    choices = {option: options.pop(option) for option in POLICY_OPTIONS if option in options}
    if choices.get("landmark"):
        choices = {**dict.fromkeys(CHOOSERS, False), **choices}
    adaptive = name.startswith(ADAPTIVE_PREFIX)
    policy = GridPolicy(**choices) if adaptive else GridPolicy.fixed(**choices)
    sizes = as_tuples(options)
    baseline, decoder = _parts(name)
    if decoder is None:
        return _BASELINES[baseline](policy=policy, **sizes)
    sizes = decoder.defaults(baseline) | sizes
    own = {key: sizes.pop(key) for key in _fields(decoder) if key in sizes}
    return decoder(backbone=_BASELINES[baseline](policy=policy, num_classes=None, **sizes), **own)


def as_tuples(value: Any) -> Any:
    """Turns lists into tuples at any depth, since a module must be hashable and JSON has none."""
    if isinstance(value, dict):
        return {key: as_tuples(x) for key, x in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value


def option_names(name: str) -> list[str]:
    """Returns the options that `create_model` takes for this model."""
    baseline, decoder = _parts(name)
    names = [*_fields(_BASELINES[baseline].func), *POLICY_OPTIONS]
    if decoder and "num_classes" not in _fields(decoder):
        names.remove("num_classes")  # a decoder's backbone has no head
    return list(dict.fromkeys([*names, *(_fields(decoder) if decoder else ()), *FRAME_OPTIONS]))


def _fields(module: Any) -> list[str]:
    hidden = ("backbone", "policy", "parent", "name")
    return [field.name for field in dataclasses.fields(module) if field.name not in hidden]


def options_of(name: str, model: Any) -> dict[str, Any]:
    """Returns every option of a model, so that it can be rebuilt after the defaults change."""
    owners = dict.fromkeys(POLICY_OPTIONS, model.policy)
    if decoder := _parts(name)[1]:
        owners |= dict.fromkeys(_fields(decoder), network_of(model))
    own = (key for key in option_names(name) if key not in FRAME_OPTIONS)
    options = {key: getattr(owners.get(key, backbone_of(model)), key) for key in own}
    is_framed = isinstance(model, FramedModel)
    frame, views = (model.frame.name, model.frame.views) if is_framed else (None, 1)
    return {**options, "dtype": jnp.dtype(model.dtype).name, "frame": frame, "views": views}


def network_of(model: Model) -> Network:
    """Returns the model without its frame."""
    return model.network if isinstance(model, FramedModel) else model


def backbone_of(model: Model) -> Backbone:
    """Returns the model without its frame and its decoder."""
    return model if isinstance(model, Backbone) else model.backbone


def nearest_name(family: str, options: Mapping[str, Any]) -> str:
    """Returns the family's published baseline whose sizes differ least from `options`."""

    def differences(name: str) -> int:
        sizes = _BASELINES[name].keywords
        return sum(not np.array_equal(options.get(key, x), x) for key, x in sizes.items())

    names = [name for name in _BASELINES if name.startswith(f"{family}_") and "micro" not in name]
    return min(names, key=differences)


def _parts(name: str) -> tuple[str, Any]:
    """The name of a model's baseline, and its decoder's class or None."""
    if name not in list_models():
        raise unknown("model", name, list_models())
    suffix = next(filter(name.endswith, _DECODERS), "")
    return name.removeprefix(ADAPTIVE_PREFIX).removesuffix(suffix), _DECODERS.get(suffix)


def _floating_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        name = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    except TypeError:
        raise UsageError(f"dtype must be one of {', '.join(_DTYPES)}, got {dtype!r}.") from None
    if name not in _DTYPES:
        raise unknown("dtype", name, _DTYPES)
    return jnp.dtype(name)


def is_source(name: Any) -> bool:
    """Tells whether a `model.name` is a saved model for `load` to open, and not a new one's name.

    Args:
        name: The value of that key. A path or an `owner/name` counts as saved.

    Example:
        >>> is_source("a_swin_t"), is_source("microsoft/swin-tiny-patch4-window7-224")
        (False, True)
    """
    if not isinstance(name, str) or name in list_models():
        return False
    return "/" in name or os.path.isdir(name)  # noqa: PTH112, since Path raises on a long name
