"""The tables of docs/results.md, from each image's outcomes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from experiments.pretrained import plan
from experiments.tables import markdown, number, paper
from shiftjax.evaluation.metrics import bootstrapped
from shiftjax.tasks import TASKS

Outcomes = Mapping[str, np.ndarray]

RECORDED = Path(__file__).with_name("recorded")
PAGE = Path(__file__).parents[2] / "docs/results.md"

_METRICS = {**TASKS["classification"].metrics, **TASKS["segmentation"].metrics}
_PAPER_TITLES = {
    "cifar": "Paper: top-1, C-Cons, S-Cons",
    "ablation": "Paper: top-1, C-Cons",
    "camvid": "Paper, on ADE20K: mIoU, mASCC, mASSC",
}
# Rows whose figures in the paper are kept under another name.
_IN_PAPER = {
    "cifar/baseline": "cifar/swin_baseline",
    "cifar/circular": "cifar/swin_adaptive",
    "camvid/circular": "camvid/adaptive",
}
_PAIRED = ("top1", "s_cons", "miou", "massc")


def read(folder: Path) -> dict[str, Outcomes]:
    files = {name: folder / f"{name}.npz" for name in plan.ROWS | plan.VARIANTS}
    return {name: dict(np.load(file)) for name, file in files.items() if file.exists()}


def render(results: Mapping[str, Outcomes]) -> dict[str, str]:
    """Returns in Markdown the table of each group that has results."""
    groups = dict.fromkeys(name.partition("/")[0] for name in results)
    return {group: table(group, results) for group in groups}


def table(group: str, results: Mapping[str, Outcomes]) -> str:
    """Each figure, with its difference from the group's first row and a paired 95% interval."""
    titles: dict[str, str] = {}
    for run in (name for name in plan.ROWS if name.startswith(f"{group}/")):
        titles[run] = plan.ROWS[run].title
        titles |= {name: x.title for name, x in plan.variants_of(run).items()}
    first, names = next(iter(titles)), [name for name in titles if name in results]
    keys, rows = list(results[names[0]]), []
    for name in names:
        other = results.get(first, {}) if name != first else {}
        cells = (_cell(key, results[name][key], other.get(key)) for key in keys)
        rows.append([titles[name], *cells, paper(_IN_PAPER.get(name, name))])
    return markdown(["Model", *(_METRICS[key].title for key in keys), _PAPER_TITLES[group]], rows)


def _cell(key: str, own: np.ndarray, other: np.ndarray | None) -> str:
    figure = _METRICS[key].of
    if other is None or key not in _PAIRED:
        return number(figure(own))
    paired = list(zip(own, other, strict=True))
    difference = bootstrapped(paired, lambda x: figure(x[:, 0]) - figure(x[:, 1]))
    return "{:.2f} ({:+.2f}, from {:+.2f} to {:+.2f})".format(figure(own), *difference)
