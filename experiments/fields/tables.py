"""The tables of docs/fields.md, from the recorded results."""

import json
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from experiments.tables import filled_with, markdown
from shiftjax.tasks.regression.data.simulations import SYSTEMS

RECORDED = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs/fields.md"

# Each row's title, the run that it comes from, and its name among that run's rows.
ROWS = [
    ("**The default: fixed grids in the anchor frame**", "default", "default"),
    ("Its twin: the same weights without the frame", "default", "twin"),
    ("The default with 4 views", "default", "four_views"),
    ("The twin with 4 passes", "default", "twin_four_passes"),
    ("The paper's modules", "modules", "modules"),
    ("Swin with open edges", "open", "open"),
    ("Circular U-Net", "unet", None),
    ("FNO", "fno", None),
]
_KEYS = ("vrmse", "rollout_vrmse", "moved")


def render(results: Mapping[str, Any]) -> dict[str, str]:
    """Returns each table in Markdown."""
    rows = [
        [
            title,
            *(
                _cell(errors(results, system, run, row, key), key)
                for system in SYSTEMS
                for key in _KEYS
            ),
        ]
        for title, run, row in ROWS
    ]
    persistence = [results[f"{x}/default_0"]["found"]["default"]["persistence"] for x in SYSTEMS]
    rows.append(
        ["Persistence", *(f"{100 * x.get(key, 0):.3g}" for x in persistence for key in _KEYS)]
    )
    heads = [
        f"{name}: {x}" for name in ("Turbulence", "KS") for x in ("one step", "rollout", "moved")
    ]
    return {
        "systems": markdown(["Model", *heads], rows),
        "winds": _winds(results["winds"]["found"]),
    }


def errors(
    results: Mapping[str, Any], system: str, run: str, row: str | None, key: str
) -> list[float]:
    """One metric of a row for each seed, in percent."""
    runs = (x["found"] for name, x in results.items() if name.startswith(f"{system}/{run}_"))
    return [100 * (found[row] if row else next(iter(found.values())))[key] for found in runs]


def record(results: Mapping[str, Any]) -> None:
    """Stores the results, and rewrites the page's tables."""
    lines = [f"{json.dumps(name)}: {json.dumps(x)}" for name, x in results.items()]
    winds = Path(results["winds"]["settings"]["data.name"])
    lines = [line.replace(str(winds), winds.name) for line in lines]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    PAGE.write_text(filled_with(PAGE.read_text("utf-8"), render(results)), "utf-8")


def _cell(values: list[float], key: str) -> str:
    mean, digits = statistics.mean(values), 2 if key == "vrmse" else 1
    if key == "moved":
        return f"{mean:.0f}" if mean >= 10 else f"{mean:.2g}"
    return f"{mean:.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def _winds(found: Mapping[str, Any]) -> str:
    def cells(row: str, who: str) -> list[str]:
        return [f"{field[who]['rmse']:.2f}" for field in found[row]["fields"].values()]

    rows = [
        ["The model", *cells("winds", "model")],
        ["The model with 4 views", *cells("four_views", "model")],
        ["Persistence", *cells("winds", "persistence")],
        ["The mean", *cells("winds", "mean")],
        ["The mean of each calendar month", *(f"{x:.2f}" for x in found["monthly_means"])],
    ]
    return markdown(["Forecast", "Eastward wind, m/s", "Northward wind, m/s"], rows)
