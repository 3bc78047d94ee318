"""
Requests that do not slow down with the data
============================================

A refit reads every row. A request to :class:`~skunlearn.CoreSwapRidge` or
:class:`~skunlearn.NewtonUnlearnLogistic` subtracts one row's terms from sums that the
model already has. The data here is synthetic.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from skunlearn import CoreSwapLogistic, CoreSwapRidge, NewtonUnlearnLogistic

rng = np.random.default_rng(0)
sizes = [3_000, 10_000, 30_000, 100_000, 300_000]
X = rng.standard_normal((max(sizes), 30))
scores = X @ (0.3 * rng.standard_normal(30)) + rng.logistic(size=len(X))


def milliseconds(action, arguments):
    start = time.perf_counter()
    for argument in arguments:
        action(*argument)
    return 1000 * (time.perf_counter() - start) / len(arguments)


_, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
pairs = [
    (CoreSwapRidge(), Ridge(), scores),
    (NewtonUnlearnLogistic(), LogisticRegression(), scores > 0),
]
for ax, (ours, theirs, y) in zip(axes, pairs, strict=True):
    requests = [(row,) for row in range(200)]
    unlearn = [milliseconds(ours.fit(X[:n], y[:n]).unlearn, requests) for n in sizes]
    refit = [milliseconds(theirs.fit, [(X[:n], y[:n])] * 3) for n in sizes]
    ax.loglog(sizes, refit, "o-", label=f"refit {type(theirs).__name__}")
    ax.loglog(sizes, unlearn, "o-", label="unlearn one row")
    ax.set(title=type(ours).__name__, xlabel="rows")
    ax.legend()
axes[0].set_ylabel("milliseconds")
plt.show()

# %%
# What the certificate means
# --------------------------
# Forty like-minded rows leave. The unlearned weights are spread like those of a fit
# that never saw them, and far from where they were.
# :class:`~skunlearn.CoreSwapLogistic` gives the noise-free optimum, by solving afresh.
X, y = X[:2000, :2], scores[:2000] > 0
leaving = np.argsort(np.where(y, -X[:, 0] - X[:, 1], np.inf))[:40]
rest = np.delete(X, leaving, axis=0), np.delete(y, leaving)
clouds = {
    "before": lambda model: model.fit(X, y),
    "unlearned": lambda model: model.fit(X, y).unlearn(leaving),
    "never saw them": lambda model: model.fit(*rest),
}
_, ax = plt.subplots(figsize=(5.5, 4.5), layout="constrained")
for label, run in clouds.items():
    weights = np.vstack([run(NewtonUnlearnLogistic()).coef_ for _ in range(100)])
    ax.scatter(*weights.T, s=12, alpha=0.6, label=label)
exact = CoreSwapLogistic().fit(X, y).unlearn(leaving)
ax.scatter(*exact.coef_.T, marker="+", s=200, color="black", label="exact")
ax.set(xlabel="first weight", ylabel="second weight")
ax.legend()
plt.show()
