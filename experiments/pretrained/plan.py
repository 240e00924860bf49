"""The paper's experiments from the published Swin-T, each in about an hour on two CPU cores."""

from typing import Any

from experiments.plan import Row

SOURCE = "microsoft/swin-tiny-patch4-window7-224"

# One epoch. A window of 6 divides every map of 96 pixels, and 9 of those are 3 of CIFAR's own.
_CIFAR = {
    "model.window": 6,
    "model.drop_path": 0.1,
    "data.name": "cifar10",
    "data.image_size": 96,
    "data.crop_fraction": 1.0,
    "data.workers": 0,
    "total_steps": 1600,
    "batch_size": 32,
    "eval_every": 0,
    "checkpoint_every": 100,
    "augment.crop_area": None,
    "augment.max_shift": 9,
    "optimizer.learning_rate": 2e-4,
    "evaluation.max_shift": 9,
}
_CAMVID = {
    "model.decoder_width": 128,
    "model.auxiliary_width": 64,
    "checkpoint_every": 250,
    "optimizer.learning_rate": 2e-4,
}
_CIRCULAR = {"model.adaptive": True, "model.boundary": "circular"}
_SEAM = {"model.frame": "seam"}
# A quarter more passes in each step, so a fifth fewer steps.
_STEADY = {"steadiness.weight": 1.0, "steadiness.every": 4, "total_steps": 1280}
_SHORT = {**_CIRCULAR, "model.anchor": False, "total_steps": 400}
_FROM_SOURCE = {"model.name": SOURCE, "model.adaptive": False, "model.low_pass": False}


def _cifar(title: str, changes: dict[str, Any]) -> Row:
    return Row(title, "finetune", _FROM_SOURCE | _CIFAR | changes)


def _camvid(title: str, changes: dict[str, Any]) -> Row:
    return Row(title, "camvid", _FROM_SOURCE | _CAMVID | changes)


# The first row of each group is what the others are compared with.
ROWS = {
    "cifar/baseline": _cifar("Swin-T", {}),
    "cifar/circular": _cifar("A-Swin-T, circular", _CIRCULAR),
    "cifar/open": _cifar("A-Swin-T, open", {"model.adaptive": True}),
    "cifar/seam": _cifar("Swin-T in the seam frame", _SEAM),
    "cifar/steady": _cifar("Swin-T with the steadiness loss", _STEADY),
    "cifar/steady_seam": _cifar("The seam frame and the steadiness loss", _SEAM | _STEADY),
    "ablation/full": _cifar("Full", _SHORT),
    "ablation/no_tokens": _cifar("No A-token", _SHORT | {"model.adaptive_tokens": False}),
    "ablation/no_windows": _cifar("No A-WSA", _SHORT | {"model.adaptive_windows": False}),
    "ablation/no_merging": _cifar("No A-PMerge", _SHORT | {"model.adaptive_merging": False}),
    "camvid/baseline": _camvid("Swin-T", {}),
    "camvid/circular": _camvid("A-Swin-T, circular", _CIRCULAR),
    "camvid/seam": _camvid("Swin-T in the seam frame", _SEAM),
}
