"""APEBench's score, and the cost of a step. Both environments use it, so it needs only NumPy."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

SCORED_STEPS = 100
WRONG = 1.5  # an nRMSE above that of an unrelated state
_TIMED_SECONDS = 3


def score(curve: Any) -> float:
    """The geometric mean of the first errors of a rollout."""
    return float(np.exp(np.log(np.asarray(curve, float)[:SCORED_STEPS]).mean()))


def for_rivals(test: np.ndarray) -> np.ndarray:
    """Their rollouts of maps and volumes cost more than their training, so end with the score."""
    return test if test.shape[2] == 1 else test[:, : 1 + SCORED_STEPS]


def judged(forecasts: Iterable[np.ndarray], truth: np.ndarray) -> dict[str, Any]:
    """Measures rollouts `(trajectory, step, *space, channel)`. The truth also has their starts."""
    errors, drifts = [], []
    for pair in zip(forecasts, truth, strict=True):
        guess, states = (np.moveaxis(x, -1, 1).astype(float, order="C") for x in pair)
        guess, states = (x.reshape(*x.shape[:2], -1) for x in (guess, states))
        with np.errstate(invalid="ignore"):
            error, size = (np.linalg.norm(x, axis=-1) for x in (guess - states[1:], states[1:]))
            drifts.append(abs(guess.mean(-1) - states[0].mean(-1)) / states.std((0, 2)))
        errors.append(error / size)
    nrmse, drift = (np.where(np.isnan(x), np.inf, x) for x in (errors, drifts))
    curve = nrmse.sum(-1).mean(0)  # APEBench adds the channels up
    return {
        "score": score(curve),
        "worst": float(nrmse.max()),
        "wrong": int((nrmse.max((1, 2)) > WRONG).sum()),
        "rollouts": len(nrmse),
        "drift": float(drift.max()),
        "curve": [float(f"{x:.3g}") for x in curve],
    }


def pace(step: Callable[[], Any]) -> float:
    """The median CPU seconds of a step that waits for its result, once it is compiled."""
    step()
    seconds: list[float] = []
    while sum(seconds) < _TIMED_SECONDS:
        start = time.process_time()
        step()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds)
