"""
A PyTorch residual network
==========================

One small GroupNorm residual network is trained privately under a rate constraint, and
then made to forget by rewinding and by descending. This needs ``skunlearn[torch]``.
"""

# %%
# The factory
# -----------
# An estimator takes a function that makes the module. Images keep their shape.

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from skunlearn import (
    DescentToDeleteClassifier,
    RateConstrainedDPClassifier,
    RewindToDeleteClassifier,
)


class Residual(nn.Sequential):
    def forward(self, x):
        return torch.relu(x + super().forward(x))


def network(n_outputs):
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, stride=2, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        Residual(nn.Conv2d(16, 16, 3, padding=1), nn.GroupNorm(4, 16)),
        nn.Flatten(),
        nn.Linear(256, n_outputs),
    )


digits = load_digits()
X, X_test, y, y_test = train_test_split(
    digits.images[:, None] / 16, digits.target, random_state=0
)
shared = {"module": network, "max_steps": 150, "batch_size": 128}

# %%
# Private, with a cap on missed odd digits
# ----------------------------------------

model = RateConstrainedDPClassifier(
    epsilon=4.0, constraints="false_negative_rate", bound=0.1, **shared
).fit(X, y % 2)
missed = 1 - model.predict(X[y % 2 == 1]).mean()
print(f"accuracy {model.score(X_test, y_test % 2):.3f}, missed {missed:.3f}")

# %%
# Rewind against descend
# ----------------------
# Both answer a request with 30 steps. Only rewinding can certify it.

for model in (
    RewindToDeleteClassifier(epsilon=4.0, rewind=30, **shared),
    DescentToDeleteClassifier(descent_steps=30, **shared),
):
    model.fit(X, y).unlearn(range(200))
    print(
        f"{type(model).__name__}: certificate {model.certificate_.kind!r}, accuracy "
        f"{model.score(X_test, y_test):.3f} on unseen digits and "
        f"{model.score(X[:200], y[:200]):.3f} on the deleted ones"
    )
