"""Writes the trajectories of an APEBench scenario, as files that `shiftjax train` reads.

python experiments/apebench/simulate.py burgers_1d data/burgers_1d

Run it in an environment of its own, made from requirements.txt: APEBench pins an older exponax than
shiftjax needs. `train.npy` and `test.npy` are APEBench's, and `valid.npy` is like the test set but
from another seed. Files that exist are kept. Kolmogorov flow gets the pattern of its forcing as a
second channel, since a model that learns from rolled states must be told where that lies.
"""

import argparse
from pathlib import Path

import apebench
import jax
import numpy as np

# APEBench's name for each, and what its paper sets beside the defaults.
SCENARIOS = {
    "burgers_1d": ("diff_burgers", {}),
    "kdv_1d": ("diff_kdv", {}),
    "ks_1d": ("diff_ks", {}),
    "burgers_2d": ("diff_burgers", {"num_spatial_dims": 2}),
    "kolmogorov_2d": ("phy_kolm_flow", {"num_spatial_dims": 2}),
    "burgers_3d": ("diff_burgers", {"num_spatial_dims": 3, "num_points": 32}),
}
VALIDATION_SEED = 1  # APEBench trains on 0 and tests on 773


def open_scenario(name: str, **changes: object) -> apebench.BaseScenario:
    """A scenario whose seeds draw what they drew when APEBench was published."""
    jax.config.update("jax_threefry_partitionable", False)  # the default until JAX 0.5
    kind, settings = SCENARIOS[name]
    return apebench.scenarios.scenario_dict[kind](**settings, **changes)


def simulate(name: str, folder: Path, validation: int) -> None:
    """Writes each split as `(trajectory, time, *space, channel)`."""
    scenario = open_scenario(name)
    other = open_scenario(name, num_test_samples=validation, test_seed=VALIDATION_SEED)
    splits = {
        "train": scenario.get_train_data,
        "valid": other.get_test_data,
        "test": scenario.get_test_data,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for split, solve in splits.items():
        path = folder / f"{split}.npy"
        if path.exists():
            continue
        states = np.moveaxis(np.asarray(solve()), 2, -1)
        if name == "kolmogorov_2d":
            angles = np.linspace(0, 2 * np.pi, scenario.num_points, endpoint=False)
            pattern = np.cos(scenario.injection_mode * angles).astype(np.float32)[:, None]
            states = np.concatenate(np.broadcast_arrays(states, pattern), axis=-1)
        if states.ndim == 4:  # a signal is a map of height one
            states = states[:, :, None]
        draft = path.with_suffix(".partial")  # so that an interrupted run leaves no half of a split
        with draft.open("wb") as file:
            np.save(file, np.ascontiguousarray(states))
        draft.replace(path)
        print(f"Wrote {path}: {states.shape}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validation", type=int, default=30, help="trajectories in valid.npy")
    arguments = parser.parse_args()
    simulate(arguments.scenario, arguments.folder, arguments.validation)
