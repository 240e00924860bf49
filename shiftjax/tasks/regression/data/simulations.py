"""Two systems on a torus, which exponax's spectral solver simulates on first use."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from shiftjax import writing
from shiftjax.log import say

TRAJECTORIES, STATES, SIDE = 200, 21, 32
# The solver works on a finer grid, of which the states keep the wavenumbers that they can hold.
_SOLVED_SIDE = 64


class _System(NamedTuple):
    field: str
    stepper: str
    options: dict[str, Any]
    steps_per_state: int
    states_skipped: int  # until the random start has become a typical state


# Stored runs know these by name, so a change to the numbers needs a new name.
SYSTEMS = {
    "turbulence": _System(
        "vorticity",
        "NavierStokesVorticity",
        {"domain_extent": 2 * math.pi, "dt": 0.05, "diffusivity": 2e-3, "order": 4},
        steps_per_state=16,
        states_skipped=3,
    ),
    "kuramoto_sivashinsky": _System(
        "front",
        "KuramotoSivashinsky",
        {"domain_extent": 40.0, "dt": 0.1},
        steps_per_state=5,
        states_skipped=120,
    ),
}


def simulate(name: str, path: Path) -> None:
    """Writes a system's field, `(trajectory, time, height, width, channel)`, to an archive."""
    say(f"Simulating {TRAJECTORIES} trajectories of {name}, once, for {path}")
    # Another process may be making the same file.
    with writing.whole(path, overwrite=True) as (draft,):
        arrays: dict[str, Any] = {SYSTEMS[name].field: _solve(SYSTEMS[name])}
        np.savez(draft, **arrays)


def _solve(system: _System) -> np.ndarray:
    import exponax

    def trajectory(key: jax.Array) -> jax.Array:
        solver = getattr(exponax.stepper, system.stepper)(
            2, num_points=_SOLVED_SIDE, **system.options
        )
        step = exponax.RepeatedStepper(solver, system.steps_per_state)
        start = exponax.ic.RandomTruncatedFourierSeries(2, cutoff=4, std_one=True)
        state = exponax.repeat(step, system.states_skipped)(start(_SOLVED_SIDE, key=key))
        states = exponax.rollout(step, STATES - 1, include_init=True)(state)
        return jax.vmap(lambda x: exponax.map_between_resolutions(x, SIDE))(states)

    solve = jax.jit(trajectory)
    with jax.numpy_rank_promotion("allow"):
        states = [np.asarray(solve(jax.random.key(seed))) for seed in range(TRAJECTORIES)]
    return np.moveaxis(np.stack(states), 2, -1)
