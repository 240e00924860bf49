"""Every run behind the tables of docs/micro-results.md, and the row that it belongs to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

FAMILIES = {"swin": "Swin", "swinv2": "SwinV2", "cvt": "CvT", "mvitv2": "MViTv2"}

# Choices are made on the last tenth of the training set, in shorter runs.
_VALIDATION = {
    "data.train_split": "train[:90%]",
    "data.eval_split": "train[90%:]",
    "total_steps": 2000,
}
_ADAMW = {"optimizer.name": "adamw", "optimizer.learning_rate": 2e-3}


class Row(NamedTuple):
    """A recipe, and the seeds that it is run with."""

    title: str
    config: str
    changes: Mapping[str, Any]
    seeds: tuple[int, ...] = (0,)


def _cifar(title: str, name: str, seeds: tuple[int, ...] = (0,), **options: Any) -> Row:
    model = {f"model.{key}": x for key, x in {"name": name, "landmark": False, **options}.items()}
    return Row(title, "cifar_micro", model, seeds)


def _changed(row: Row, changes: Mapping[str, Any]) -> Row:
    return row._replace(changes={**row.changes, **changes})


def _study(title: str, name: str = "a_swin_micro", **options: Any) -> Row:
    return _changed(_cifar(title, name, **options), _VALIDATION | _ADAMW)


def _ablation(title: str, **options: Any) -> Row:
    return _cifar(title, "a_swin_micro", anchor=False, **options)


def _family(family: str) -> dict[str, Row]:
    name, seeds = f"{family}_micro", (0, 1, 2) if family == "swin" else (0,)
    views = _cifar("The same with four views", name, low_pass=True, frame="seam", views=4)
    return {
        f"cifar/{family}_baseline": _cifar("Baseline", name, seeds),
        f"cifar/{family}_filtered": _cifar("Baseline with the filter", name, low_pass=True),
        f"cifar/{family}_rolled": _changed(
            _cifar("Circular baseline, trained on all rolls", name, boundary="circular"),
            {"augment.circular": True},
        ),
        f"cifar/{family}_seam": _cifar(
            "The filter and the seam frame", name, low_pass=True, frame="seam"
        ),
        **({"cifar/cvt_views": views} if family == "cvt" else {}),
        f"cifar/{family}_adaptive": _cifar("Adaptive", f"a_{name}", seeds),
        f"cifar/{family}_landmark": _cifar("Landmark", f"a_{name}", landmark=True),
    }


ROWS = {
    "camvid/baseline": Row("Baseline", "camvid", {"model.name": "swin_micro_upernet"}),
    "camvid/adaptive": Row("Adaptive", "camvid", {}),
    "study/baseline": _study("Baseline", "swin_micro"),
    "study/baseline_filtered": _study("Baseline, filter", "swin_micro", low_pass=True),
    "study/peak_circular": _study("Peak, circular, filter"),
    "study/l2_circular": _study("ℓ2, circular, filter", criterion="l2"),
    "study/peak_circular_unfiltered": _study("Peak, circular", low_pass=False),
    "study/peak_open": _study("Peak, open, filter", boundary="open"),
    "study/peak_open_unfiltered": _study("Peak, open", boundary="open", low_pass=False),
    "study/landmark": _study("Landmark, filter", landmark=True),
    "study/landmark_unfiltered": _study("Landmark", landmark=True, low_pass=False),
    "muon/baseline": _changed(_cifar("Baseline", "swin_micro"), _VALIDATION),
    "muon/adaptive": _changed(_cifar("Adaptive", "a_swin_micro"), _VALIDATION),
    **{name: row for family in FAMILIES for name, row in _family(family).items()},
    "ablation/full": _ablation("Full"),
    "ablation/no_tokens": _ablation("No A-token", adaptive_tokens=False),
    "ablation/no_windows": _ablation("No A-WSA", adaptive_windows=False),
    # The filter is a part of A-PMerge.
    "ablation/no_merging": _ablation("No A-PMerge", adaptive_merging=False, low_pass=False),
}


def runs() -> dict[str, tuple[str, dict[str, Any]]]:
    """The config and the changed keys of each run, by the name of its folder."""
    return {
        run_name(name, seed): (row.config, {**row.changes, "seed": seed})
        for name, row in ROWS.items()
        for seed in row.seeds
    }


def run_name(row: str, seed: int) -> str:
    return f"{row}_{seed}"
