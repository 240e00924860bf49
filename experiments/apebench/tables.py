"""The tables and the picture of docs/apebench.md, from the recorded results."""

import json
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.apebench.plan import SCENARIOS
from experiments.tables import filled_with, markdown

# For each scenario, each job's `settings` and what it `found`.
Results = Mapping[str, Mapping[str, Any]]

RECORDED = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs/apebench.md"

# Each row's job, its title, and its line in the picture.
_ROWS = {
    "shiftjax": ("shiftjax", "k-"),
    "resnet_ours": ("ResNet, our recipe", "C0-"),
    "unet_ours": ("U-Net, our recipe", "C1-"),
    "fno_ours": ("FNO, our recipe", "C2-"),
    "resnet_theirs": ("ResNet, APEBench's recipe", "C0--"),
    "unet_theirs": ("U-Net, APEBench's recipe", "C1--"),
    "fno_theirs": ("FNO, APEBench's recipe", "C2--"),
    "unet_full": ("U-Net, APEBench's recipe in full", "C3-."),
    "persistence": ("Persistence", "C7:"),
}
_REMARKS = {"shiftjax": "", "without_noise": ", without noise", "without_stencil": ", no stencil"}


def render(results: Results) -> dict[str, str]:
    """Returns each table in Markdown."""
    return {"scores": _scores(results), "rollouts": _rollouts(results), "costs": _costs(results)}


def found(jobs: Mapping[str, Any], row: str) -> list[Any]:
    """What each seed of a row found."""
    return [x["found"] for job, x in jobs.items() if job.rstrip("_0123456789") == row]


def record(results: Results) -> None:
    """Stores results over those that are recorded, and redoes the tables and the picture."""
    known = (json.loads(RECORDED.read_text()) if RECORDED.exists() else {}) | dict(results)
    known = {name: known[name] for name in SCENARIOS if name in known}
    blocks = (
        f'"{name}": {{\n' + ",\n".join(f'"{job}": {json.dumps(x)}' for job, x in jobs.items())
        for name, jobs in known.items()
    )
    RECORDED.write_text("{\n" + "\n},\n".join(blocks) + "\n}\n}\n")
    PAGE.write_text(filled_with(PAGE.read_text("utf-8"), render(known)), "utf-8")
    _picture(known).savefig(PAGE.with_suffix(".png"), dpi=90)


def _scores(results: Results) -> str:
    def cell(runs: list[Any]) -> str:
        scores = [x["score"] for x in runs]
        spread = f" ± {statistics.stdev(scores):.4f}" if len(scores) > 1 else ""
        return _number(statistics.mean(scores)) + spread if scores else "–"

    rows = [
        [title, *(cell(found(jobs, row)) for jobs in results.values())]
        for row, (title, _) in _ROWS.items()
        if any(found(jobs, row) for jobs in results.values())
    ]
    rows.append(["Best published", *(str(SCENARIOS[name].published) for name in results)])
    return markdown(["Network", *(SCENARIOS[name].title for name in results)], rows)


def _rollouts(results: Results) -> str:
    rows = [
        [
            SCENARIOS[name].title + remark,
            _number(statistics.mean(x["score"] for x in runs)),
            _number(max(x["worst"] for x in runs)),
            "{} of {}".format(*(sum(x[key] for x in runs) for key in ("wrong", "rollouts"))),
            f"{max(x['drift'] for x in runs):.0e}",
        ]
        for name, jobs in results.items()
        for row, remark in _REMARKS.items()
        if (runs := found(jobs, row))
    ]
    return markdown(["Scenario", "Score", "Worst channel", "Rollouts above 1.5", "Drift"], rows)


def _costs(results: Results) -> str:
    rows = []
    for name, jobs in results.items():
        if not name.startswith("burgers"):
            continue
        paces, (own, *_) = jobs["paces"]["found"], found(jobs, "shiftjax")
        title = f"{SCENARIOS[name].title}, {own['steps'] * paces['shiftjax']:.0f} s"
        rows.append([title, "shiftjax", f"{own['parameters']:,}", f"{own['steps']:,}", "–"])
        for rival, network in SCENARIOS[name].size.rivals.items():
            pair = [found(jobs, f"{rival}_{recipe}") for recipe in ("ours", "theirs")]
            if runs := pair[0] or pair[1]:
                steps = (f"{x[0]['steps']:,}" if x else "–" for x in pair)
                rows.append(["", f"`{network}`", f"{runs[0]['parameters']:,}", *steps])
    heads = ["Training time", "Network", "Parameters", "Steps, our recipe", "Steps, APEBench's"]
    return markdown(heads, rows)


def _number(x: float) -> str:
    return "overflows" if x == np.inf else f"{x:.0e}" if x >= 100 else f"{x:#.2g}".rstrip(".")


def _picture(results: Results) -> Figure:
    """The error at each step, as the mean over the test trajectories and the seeds."""
    rows = -(-len(results) // 3)
    figure, lines = Figure(figsize=(10, 1 + 2.7 * rows), layout="constrained"), {}
    for place, (name, jobs) in enumerate(results.items(), 1):
        panel = figure.add_subplot(rows, 3, place, title=SCENARIOS[name].title, xlabel="Step")
        for row, (title, style) in _ROWS.items():
            if runs := found(jobs, row):
                curve = np.mean([x["curve"] for x in runs], axis=0).clip(max=1e3)
                (lines[title],) = panel.semilogy(np.arange(len(curve)) + 1, curve, style)
        panel.set_ylim(top=min(panel.get_ylim()[1], 30))
    figure.supylabel("nRMSE", fontsize="medium")
    titles = [title for title, _ in _ROWS.values() if title in lines]
    figure.legend([lines[x] for x in titles], titles, loc="outside lower center", ncols=4)
    return figure
