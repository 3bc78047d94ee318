"""
The price of fairness, at each privacy budget
=============================================

The main figure of Yaghini et al. (2025), *Private Rate-Constrained Optimization with
Applications to Fair Learning*, plots accuracy against the gap in demographic parity at
several budgets. Its finding is that privacy costs little on top of fairness.

This is the same experiment on synthetic data, for which the best possible trade-off is
known: it gives each group its own threshold on the true score.
"""

# %%

import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

from skunlearn import RateConstrainedDPClassifier
from skunlearn.constraints import ConstraintWarning
from skunlearn.metrics import demographic_parity_difference

rng = np.random.default_rng(0)
direction = rng.normal(size=20) * 0.7


def sample(n):
    group, features = rng.random(n) < 0.4, rng.normal(size=(n, len(direction)))
    score = features @ direction - 2.5 * group
    return (
        np.column_stack([features, group]),
        rng.random(n) < expit(score),
        group,
        score,
    )


X, y, group, _ = sample(12_000)
X_test, y_test, group_test, score_test = sample(100_000)


def gap_and_accuracy(chosen):
    gap = demographic_parity_difference(y_test, chosen, sensitive_features=group_test)
    return gap, np.mean(chosen == y_test)


# %%
# The best trade-off charges each group for a positive prediction, in inverse proportion
# to its size and with opposite signs.

charges = np.where(group_test, -1 / 0.4, 1 / 0.6)
best = np.array(
    [
        gap_and_accuracy(expit(score_test) > 0.5 + price * charges)
        for price in np.linspace(0, 0.2, 41)
    ]
)
best = best[: best[:, 0].argmin() + 1]

# %%
# Each point is the mean of three fits with the default settings. Only the budget and
# the bound change.

bounds = [0.01, 0.05, 0.1, 0.2, 0.3]
fig, (front, control) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
front.plot(*best.T, color="black", linestyle="--", label="best possible")
control.plot([0, 0.3], [0, 0.3], color="black", linestyle="--")
warnings.simplefilter("ignore", ConstraintWarning)  # some bounds are below the noise
for epsilon in (np.inf, 1.0, 0.1):
    points = np.zeros((len(bounds), 2))
    for seed in range(3):
        for point, bound in zip(points, bounds, strict=True):
            model = RateConstrainedDPClassifier(epsilon, bound=bound, random_state=seed)
            model.fit(X, y, sensitive_features=group)
            point += np.array(gap_and_accuracy(model.predict(X_test))) / 3
    label = "no privacy" if epsilon == np.inf else f"ε = {epsilon:g}"
    (line,) = front.plot(*points.T, marker="o", label=label)
    control.plot(bounds, points[:, 0], marker="o", color=line.get_color())
front.set(xlabel="Test gap", ylabel="Test accuracy", title="Accuracy against the gap")
control.set(xlabel="Bound", ylabel="Test gap", title="The gap follows its bound")
front.legend()
plt.show()
