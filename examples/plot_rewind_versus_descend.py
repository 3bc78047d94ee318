"""
Rewind or descend?
==================

This is the experiment of Mu and Klabjan (2025) on a small network: how close do K
steps of each method come to retraining? There is no noise here, and so no certificate.

The network memorises 600 handwritten digits, a fifth of them with a wrong label so that
there is something to memorise. Then 150 are deleted.
"""

# %%
# Three ways to measure what is left
# ----------------------------------
# All runs share a seed, and so start from the same weights. Retraining on the rows in
# another order shows how far apart two honest retrainings end.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from skunlearn import DescentToDeleteClassifier, RewindToDeleteClassifier

X, y = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
y = np.where(rng.random(len(y)) < 0.2, rng.integers(10, size=len(y)), y)
X, X_unseen, y, y_unseen = train_test_split(X / 16, y, train_size=600, random_state=0)
n_deleted = 150

settings = {
    "hidden_layer_sizes": (64,),
    "activation": "tanh",
    "solver": "sgd",
    "learning_rate": 0.3,
    "batch_size": 64,
    "max_steps": 3000,
    "random_state": 0,
}
plain = DescentToDeleteClassifier(**settings)
retrained = clone(plain).fit(X[n_deleted:], y[n_deleted:])


def losses(model, X, y):
    return -np.log(model.predict_proba(X)[np.arange(len(y)), y])


def measure(model):
    deleted = losses(model, X[:n_deleted], y[:n_deleted])
    unseen = losses(model, X_unseen, y_unseen)
    was_trained_on = np.arange(n_deleted + len(unseen)) < n_deleted
    return (
        np.linalg.norm(model.weights_ - retrained.weights_),
        deleted.mean(),
        roc_auc_score(was_trained_on, -np.concatenate([deleted, unseen])),
    )


steps = [100, 750, 1500, 2250, 2750, 3000]
methods = {
    "rewind": [
        RewindToDeleteClassifier(certify=None, rewind=k, **settings) for k in steps
    ],
    "descend": [DescentToDeleteClassifier(descent_steps=k, **settings) for k in steps],
}
curves = {
    name: np.array([measure(m.fit(X, y).unlearn(range(n_deleted))) for m in models])
    for name, models in methods.items()
}
again = measure(plain.fit(X[n_deleted:][::-1], y[n_deleted:][::-1]))

# %%
# What we see
# -----------
# Rewinding moves towards retraining on all three measures, and gets there when it
# replays every step. Descending does not: it drifts away from the retrained weights,
# and the attack still recognises the deleted digits. But a *short* rewind is no better.
# That is why the default certifies the checkpoint instead of counting on the replay.

titles = ["distance to retraining", "loss on deleted rows", "membership attack's AUC"]
figure, axes = plt.subplots(1, 3, figsize=(11, 3.5), layout="constrained")
for column, (ax, title) in enumerate(zip(axes, titles, strict=True)):
    for name, curve in curves.items():
        ax.plot(steps, curve[:, column], "o-", label=name)
    ax.axhline(again[column], color="grey", linestyle="--", label="retraining again")
    ax.set(title=title, xlabel="steps of a request (K), of 3,000")
axes[0].legend()
plt.show()
