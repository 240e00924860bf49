"""The scenarios, the networks and the jobs behind docs/apebench.md."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# The module that runs a job, and its settings.
Job = tuple[str, dict[str, Any]]


class Size(NamedTuple):
    """What the scenarios with one number of dimensions share. `rivals` has APEBench's names."""

    width: int
    batch_size: int
    steps: int
    seeds: tuple[int, ...]
    rivals: Mapping[str, str]


class Scenario(NamedTuple):
    """One problem, with the best `published` score."""

    title: str
    size: Size
    published: float


_RIVALS = (
    {"resnet": "Res;26;8;relu", "unet": "UNet;12;2;relu"},
    {"resnet": "Res;26;5;relu", "unet": "UNet;10;2;relu", "fno": "FNO;10;6;4;gelu"},
    {"resnet": "Res;25;6;relu", "unet": "UNet;11;2;relu", "fno": "FNO;5;7;4;gelu"},
)
_SIGNAL = Size(14, 20, 2000, (0, 1, 2), _RIVALS[0])
_MAP = Size(18, 2, 2000, (0,), _RIVALS[1])
_VOLUME = Size(26, 1, 4000, (0,), _RIVALS[2])
SCENARIOS = {
    "burgers_1d": Scenario("Burgers 1-D", _SIGNAL, 0.013),
    "kdv_1d": Scenario("KdV 1-D", _SIGNAL, 0.077),
    "ks_1d": Scenario("KS 1-D", _SIGNAL, 0.157),
    "burgers_2d": Scenario("Burgers 2-D", _MAP, 0.053),
    "kolmogorov_2d": Scenario("Kolmogorov 2-D", _MAP, 0.69),
    "burgers_3d": Scenario("Burgers 3-D", _VOLUME, 0.146),
}
_IN_FULL = {"ks_1d": ("unet",)}


def our_jobs(name: str, size: Size) -> dict[str, Job]:
    """Our model, the same without one of its defaults, and persistence."""
    jobs = {f"shiftjax_{x}": _ours(name, size, "shiftjax", {"seed": x}) for x in size.seeds}
    if name == "kdv_1d":
        jobs["without_noise"] = _ours(name, size, "shiftjax", {"augment.noise": 0.0})
    if name == "burgers_3d":  # its steps are quicker, so it gets more
        changes = {"model.stencil": 0, "total_steps": size.steps * 3 // 2}
        jobs["without_stencil"] = _ours(name, size, "shiftjax", changes)
    return jobs | {"persistence": _ours(name, size, "persistence", {})}


def timing_job(name: str, size: Size) -> Job:
    return "ours", {"rivals": [*size.rivals.values()], "changes": _changes(name, size)}


def timed_on(name: str) -> str:
    """Scenarios of one size cost the same, so the first stands for them all."""
    return next(key for key, x in SCENARIOS.items() if x.size == SCENARIOS[name].size)


def rival_jobs(name: str, size: Size, paces: Mapping[str, float]) -> dict[str, Job]:
    """Each rival with either recipe, for as long as our model trains."""
    seconds, jobs = size.steps * paces["shiftjax"], {}
    for rival, network in size.rivals.items():
        steps = max(round(seconds / paces[network]), 1)
        theirs = {"scenario": name, "network": network}
        jobs[f"{rival}_ours"] = _ours(name, size, network, {"total_steps": steps})
        jobs[f"{rival}_theirs"] = "theirs", {**theirs, "seconds": seconds}
        if rival in _IN_FULL.get(name, ()):
            jobs[f"{rival}_full"] = "theirs", {**theirs, "seconds": None}
    return jobs


def _ours(name: str, size: Size, network: str, more: Mapping[str, Any]) -> Job:
    return "ours", {"network": network, "changes": {**_changes(name, size), **more}}


def _changes(name: str, size: Size) -> dict[str, Any]:
    """All that differs from `--config=fields`."""
    forcing = {"data.constants": "1"} if name == "kolmogorov_2d" else {}
    sizes = {"model.width": size.width, "batch_size": size.batch_size, "total_steps": size.steps}
    return {**sizes, **forcing}
