"""The paper's experiments from the published Swin-T, at a size for one GPU."""

from typing import Any, NamedTuple

from experiments.plan import Row

SOURCE = "microsoft/swin-tiny-patch4-window7-224"

_SHARED = {
    "model.name": SOURCE,
    "model.adaptive": False,
    "model.low_pass": False,
    "model.dtype": "bfloat16",
    "log_every": 50,
    "eval_every": 0,
}
# Three epochs. 21 of the 224 pixels are 3 of CIFAR's own.
_CIFAR = {
    "model.drop_path": 0.1,
    "data.name": "cifar10",
    "data.image_size": 224,
    "data.crop_fraction": 1.0,
    "total_steps": 1170,
    "batch_size": 128,
    "augment.crop_area": None,
    "augment.max_shift": 21,
    "fit_head": False,
    "optimizer.learning_rate": 3e-4,
    "optimizer.layer_decay": 1.0,
    "evaluation.max_shift": 21,
}
_CAMVID = {
    "model.decoder_width": 256,
    "model.auxiliary_width": 128,
    "data.image_size": 384,
    "total_steps": 1000,
    "batch_size": 8,
    "augment.crop_size": (256, 256),
    "optimizer.learning_rate": 2e-4,
}
_CIRCULAR = {"model.adaptive": True, "model.boundary": "circular"}
_SEAM = {"model.frame": "seam"}
_FILTER = {"model.low_pass": True}
# Every third example takes a second pass, so 96 examples make the 128 passes of the other rows.
_STEADY = {**_FILTER, "steadiness.weight": 2.0, "steadiness.every": 3, "batch_size": 96}
_VIEWS = {"frame": "seam", "views": 8}
_SHORT = {**_CIRCULAR, "model.anchor": False, "total_steps": 390}


class Variant(NamedTuple):
    """A run's weights, measured with other options of `load`."""

    title: str
    run: str
    options: dict[str, Any]


def _cifar(title: str, changes: dict[str, Any]) -> Row:
    return Row(title, "finetune", _SHARED | _CIFAR | changes)


def _camvid(title: str, changes: dict[str, Any]) -> Row:
    return Row(title, "camvid", _SHARED | _CAMVID | changes)


# The first row of each group is what the others are compared with.
ROWS = {
    "cifar/baseline": _cifar("Swin-T", {}),
    "cifar/circular": _cifar("A-Swin-T, circular", _CIRCULAR),
    "cifar/open": _cifar("A-Swin-T, open", {"model.adaptive": True}),
    "cifar/seam": _cifar("Swin-T in the seam frame", _SEAM),
    "cifar/filtered": _cifar("Swin-T with the filter", _FILTER),
    "cifar/steady": _cifar("Swin-T with the filter and the steadiness loss", _STEADY),
    "ablation/full": _cifar("Full", _SHORT),
    "ablation/no_tokens": _cifar("No A-token", _SHORT | {"model.adaptive_tokens": False}),
    "ablation/no_windows": _cifar("No A-WSA", _SHORT | {"model.adaptive_windows": False}),
    "ablation/no_merging": _cifar("No A-PMerge", _SHORT | {"model.adaptive_merging": False}),
    "camvid/baseline": _camvid("Swin-T", {}),
    "camvid/circular": _camvid("A-Swin-T, circular", _CIRCULAR),
    "camvid/seam": _camvid("Swin-T in the seam frame", _SEAM),
}
VARIANTS = {
    "cifar/baseline_views": Variant("↳ seam frame, 8 views", "cifar/baseline", _VIEWS),
    "cifar/filtered_views": Variant("↳ seam frame, 8 views", "cifar/filtered", _VIEWS),
    "cifar/steady_seam": Variant("↳ seam frame", "cifar/steady", {"frame": "seam"}),
    "cifar/steady_views": Variant("↳ seam frame, 8 views", "cifar/steady", _VIEWS),
    "camvid/seam_views": Variant("↳ 4 views", "camvid/seam", {"views": 4}),
}


def variants_of(run: str) -> dict[str, Variant]:
    return {name: variant for name, variant in VARIANTS.items() if variant.run == run}
