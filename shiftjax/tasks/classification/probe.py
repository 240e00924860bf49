"""A linear classifier of fixed features, in closed form, with logits that suit cross-entropy."""

import numpy as np
from scipy import optimize, special

# In units of the mean variance that the examples have along their principal axes.
_PENALTIES = np.logspace(-3, 1.5, 10)
# Each penalty is judged on at most this many examples, since each has a score for every class.
_JUDGES = 2048
_LOG_SCALES = (0, 8)


def fit_probe(
    features: np.ndarray, labels: np.ndarray, masses: np.ndarray, smoothing: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the bias of a ridge regression to one-hot labels, scaled into logits.

    All classes count alike in the regression, which would otherwise neglect the rare ones, and the
    logarithm of their shares is added to the bias. The penalty and the scale are those with the
    least cross-entropy when each example is left out in turn.

    Args:
        features: `(examples, width)`.
        labels: `(examples,)`.
        masses: How much each class counts in the loss that the logits are for, in any unit.
        smoothing: That loss's label smoothing.

    Example:
        >>> features, labels = np.array([[0.0], [1.0], [4.0], [5.0]]), np.array([0, 0, 1, 1])
        >>> kernel, bias = fit_probe(features, labels, np.ones(2))
        >>> np.argmax(features @ kernel + bias, axis=1).tolist()
        [0, 0, 1, 1]
    """
    classes, counts = len(masses), np.bincount(labels, minlength=len(masses))
    weights = 1 / (counts[labels] * np.count_nonzero(counts))
    roots, mean_target = np.sqrt(weights)[:, None], np.bincount(labels, weights, classes)
    centre = weights @ features
    u, singular, vt = np.linalg.svd(roots * (features - centre), full_matrices=False)
    projected = np.zeros((classes, len(singular)))
    np.add.at(projected, labels, roots * u)
    projected -= np.outer(mean_target, projected.sum(axis=0))

    shares = np.maximum(masses / (masses.sum() or 1), 1e-6 / classes)
    rows = np.random.default_rng(0).permutation(len(labels))[:_JUDGES]
    truth = (labels[rows, None] == np.arange(classes)).astype(float)
    # Without any smoothing, the scale for classes that never overlap would grow without end.
    smoothing = max(smoothing, 1 / (len(rows) + 1))
    targets = (1 - smoothing) * truth + smoothing / classes
    targets *= (shares / np.maximum(counts, 1))[labels[rows], None]

    def judged(penalty: float) -> tuple[float, float, float]:
        kept = u[rows] * singular**2 / (singular**2 + penalty)
        fitted = mean_target + kept @ projected.T / roots[rows]
        leverage = np.sum(kept * u[rows], axis=1) + weights[rows]
        left_out = truth - (truth - fitted) / np.maximum(1 - leverage, 1e-12)[:, None]
        # Leaving an example out also makes its class rarer, which is no fault of the features.
        left_out += (truth - mean_target) * (weights / np.maximum(1 - weights, 0.5))[rows, None]

        def loss(log_scale: float) -> float:
            logits = np.exp(log_scale) * left_out + np.log(shares)
            return float(-np.sum(targets * special.log_softmax(logits, axis=1)))

        best = optimize.minimize_scalar(loss, bounds=_LOG_SCALES, options={"xatol": 0.01})
        return best.fun, np.exp(best.x), penalty

    _, scale, penalty = min(map(judged, _PENALTIES * (np.mean(singular**2) or 1)))
    kernel = vt.T * (singular / (singular**2 + penalty)) @ projected.T
    bias = scale * (mean_target - centre @ kernel) + np.log(shares)
    return (scale * kernel).astype(np.float32), (bias - bias.mean()).astype(np.float32)
