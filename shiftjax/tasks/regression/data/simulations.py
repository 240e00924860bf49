"""Systems on a torus, which exponax's spectral solver simulates on first use."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from shiftjax import writing
from shiftjax.log import say

TRAJECTORIES, STATES = 200, 21
_VOLUMES = 40  # trajectories, which are slow to make
# By rank, the sides of a state and of the solver's finer grid. A state keeps the wavenumbers that
# it can hold.
_SIDES = {2: (32, 64), 3: (16, 24)}


class _System(NamedTuple):
    field: str
    stepper: str
    options: dict[str, Any]
    steps_per_state: int
    states_skipped: int  # until the random start has become a typical state
    rank: int = 2


# Stored runs know these by name, so a change to the numbers needs a new name.
SIMULATIONS = {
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
    # A positive drag feeds the flow alike at every point, so it neither dies nor has a place.
    "turbulence_3d": _System(
        "velocity",
        "NavierStokesVelocity",
        {"domain_extent": 2 * math.pi, "dt": 0.1, "diffusivity": 0.025, "drag": 0.18, "order": 4},
        steps_per_state=2,
        states_skipped=12,
        rank=3,
    ),
}


def simulate(name: str, path: Path) -> None:
    """Writes a system's field, `(trajectory, time, *space, channel)`, to an archive."""
    say(f"Simulating {name}, once, for {path}")
    # Another process may be making the same file.
    with writing.whole(path, overwrite=True) as (draft,):
        arrays: dict[str, Any] = {SIMULATIONS[name].field: _solve(SIMULATIONS[name])}
        np.savez(draft, **arrays)


def _solve(system: _System) -> np.ndarray:
    import exponax

    rank, (side, solved) = system.rank, _SIDES[system.rank]

    def start(key: jax.Array) -> Any:
        waves = exponax.ic.RandomTruncatedFourierSeries(
            rank, cutoff=4 if rank == 2 else 2, std_one=True
        )
        if rank == 2:
            return waves(solved, key=key)
        velocity = exponax.ic.RandomMultiChannelICGenerator([waves] * rank)
        return exponax.spectral.make_incompressible(velocity(solved, key=key))

    def trajectory(key: jax.Array) -> jax.Array:
        solver = getattr(exponax.stepper, system.stepper)(rank, num_points=solved, **system.options)
        step = exponax.RepeatedStepper(solver, system.steps_per_state)
        state = exponax.repeat(step, system.states_skipped)(start(key))
        states = exponax.rollout(step, STATES - 1, include_init=True)(state)
        return jax.vmap(lambda x: exponax.map_between_resolutions(x, side))(states)

    solve, count = jax.jit(trajectory), TRAJECTORIES if rank == 2 else _VOLUMES
    with jax.numpy_rank_promotion("allow"):
        states = [np.asarray(solve(jax.random.key(seed))) for seed in range(count)]
    return np.moveaxis(np.stack(states), 2, -1)
