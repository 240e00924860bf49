"""The tables of docs/micro-results.md, from the runs' results.json."""

import json
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments import plan
from shiftjax.evaluation.confusion import without_classes

Results = Mapping[str, Mapping[str, Any]]

RECORDED = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[1] / "docs/micro-results.md"

_LABELS = {
    "top1": "Top-1",
    "c_cons": "C-Cons",
    "c_cons_without_anchor": "C-Cons, no anchor",
    "s_cons": "S-Cons",
}
_MASKS = {
    "miou": "mIoU",
    "mascc": "mASCC",
    "mascc_without_anchor": "mASCC, no anchor",
    "massc": "mASSC",
}
# The paper's top-1 and C-Cons from its circular runs, and its S-Cons from its standard ones.
_PAPER = {
    "cifar/swin_baseline": (90.15, 83.30, 86.35),
    "cifar/swin_adaptive": (93.39, 99.99, 96.00),
    "cifar/swinv2_baseline": (89.08, 89.16, 91.68),
    "cifar/swinv2_adaptive": (91.64, 99.99, 95.81),
    "cifar/cvt_baseline": (90.06, 75.80, 84.66),
    "cifar/cvt_adaptive": (93.87, 100, 96.47),
    "cifar/mvitv2_baseline": (96.00, 86.55, 91.34),
    "cifar/mvitv2_adaptive": (96.41, 100, 98.36),
    "ablation/full": (93.39, 100),
    "ablation/no_tokens": (93.66, 96.29),
    "ablation/no_windows": (93.24, 95.62),
    "ablation/no_merging": (91.67, 94.62),
    "camvid/baseline": (42.93, 87.32, 93.37),
    "camvid/adaptive": (43.44, 100, 93.48),
}


def render(results: Results) -> dict[str, str]:
    """Returns each table in Markdown. A row that lacks one of its runs has dashes."""

    def rows(group: str, keys: Iterable[str]) -> list[list[str]]:
        return [
            [row.title, *(_cell(results, name, key) for key in keys), paper(name)]
            for name, row in plan.ROWS.items()
            if name.startswith(group)
        ]

    cifar = [
        [title if i == 0 else "", *cells]
        for family, title in plan.FAMILIES.items()
        for i, cells in enumerate(rows(f"cifar/{family}_", _LABELS))
    ]
    titles = list(_LABELS.values())
    return {
        "cifar": markdown(["Family", "Model", *titles, "Paper: top-1, C-Cons, S-Cons"], cifar),
        "gains": _gains(results),
        "ablation": markdown(
            ["A-Swin", "Top-1", "C-Cons", "S-Cons", "Paper: top-1, C-Cons"],
            rows("ablation/", ("top1", "c_cons", "s_cons")),
        ),
        "study": markdown(["Swin", *titles], [cells[:-1] for cells in rows("study/", _LABELS)]),
        "muon": markdown(["Swin with Muon", *titles], [x[:-1] for x in rows("muon/", _LABELS)]),
        "camvid": markdown(
            ["Swin with UperNet", *_MASKS.values(), "Paper, on ADE20K: mIoU, mASCC, mASSC"],
            rows("camvid/", _MASKS),
        ),
    }


def filled(page: str, results: Results) -> str:
    return filled_with(page, render(results))


def filled_with(page: str, tables: Mapping[str, str]) -> str:
    """Puts each table between `<!-- NAME -->` and the next `<!-- end -->`."""
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n\n{tables[match[1]]}\n\n<!-- end -->",
        page,
        flags=re.S,
    )


def record(results: Results) -> None:
    """Stores results over those that are recorded, and rewrites the page's tables."""
    known = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    for name, found in results.items():
        known[name] = {**without_classes(found), "data": Path(found["data"]).name}
    lines = (
        f"{json.dumps(name)}: {json.dumps(known[name])}" for name in plan.runs() if name in known
    )
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    PAGE.write_text(filled(PAGE.read_text("utf-8"), known), "utf-8")


def _gains(results: Results) -> str:
    """Each model against its baseline."""
    rows = []
    for family, title in plan.FAMILIES.items():
        baseline, cells = f"cifar/{family}_baseline", [title]
        for kind in ("filtered", "adaptive", "landmark"):
            figures = [
                _values(results, name, key)
                for name in (baseline, f"cifar/{family}_{kind}")
                for key in ("top1", "s_cons")
            ]
            cells.append(_gain(*map(statistics.mean, figures)) if all(figures) else "–")
        theirs = _gain(*_PAPER[baseline][::2], *_PAPER[f"cifar/{family}_adaptive"][::2])
        rows.append([*cells, theirs])
    return markdown(["Family", "The filter alone", "Adaptive", "Landmark", "Paper"], rows)


def _gain(top1: float, s_cons: float, new_top1: float, new_s_cons: float) -> str:
    change = (s_cons - new_s_cons) / (100 - s_cons) if s_cons < 100 else float("nan")
    return f"{new_top1 - top1:+.1f}, {change:+.0%}".replace("-", "−")


def _values(results: Results, row: str, key: str) -> list[float]:
    names = [plan.run_name(row, seed) for seed in plan.ROWS[row].seeds]
    return [results[name][key] for name in names] if all(x in results for x in names) else []


def _cell(results: Results, row: str, key: str) -> str:
    if not (values := _values(results, row, key)):
        return "–"
    spread = f" ± {statistics.stdev(values):.2f}" if len(set(values)) > 1 else ""
    return number(statistics.mean(values)) + spread


def paper(row: str) -> str:
    return ", ".join(map(number, _PAPER.get(row, ())))


def number(value: float) -> str:
    return "100" if value == 100 else f"{value:.2f}"


def markdown(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    header, *lines = (f"| {' | '.join(cells)} |" for cells in (titles, *rows))
    return "\n".join([header, "|---" * len(titles) + "|", *lines])
