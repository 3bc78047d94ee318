"""
A neural network that forgets customers
=======================================

A network is trained on synthetic orders, several to a customer. When customers ask to
be forgotten, it goes back to a private checkpoint and replays a few steps without them.
"""

# %%
# Train, protecting each customer
# -------------------------------
# ``privacy_unit="id"`` makes the guarantee hold for all of a customer's rows together.

from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from skunlearn import RewindToDeleteClassifier

X, y = make_classification(
    50_000, 20, n_informative=12, n_clusters_per_class=6, random_state=0
)
X, X_test, y, y_test = train_test_split(X / 2, y, test_size=10_000, random_state=0)
customer = np.array([f"c-{row // 2}" for row in range(len(y))])

model = RewindToDeleteClassifier(
    hidden_layer_sizes=(32,), privacy_unit="id", classes=[0, 1], batch_size=256
)
start = perf_counter()
model.fit(X, y, sample_ids=customer)
print(f"fit: {perf_counter() - start:.2f} s")

# %%
# Forget one customer
# -------------------

start = perf_counter()
model.unlearn(ids="c-1042", request_id="T-881")
print(f"request: {perf_counter() - start:.3f} s")
print(model.certificate_)

# %%
# Keep going
# ----------
# Every request starts from the same checkpoint, so nothing wears out and there is no
# limit on deletions. The honest rival spends the same 50 steps from scratch, which
# forgets exactly. It gets the best of three step sizes.


def from_scratch(X, y):
    rival = RewindToDeleteClassifier(
        hidden_layer_sizes=(32,), certify=None, batch_size=256, max_steps=50, rewind=50
    )
    return max(
        rival.set_params(learning_rate=rate).fit(X, y).score(X_test, y_test)
        for rate in (0.03, 0.06, 0.12)
    )


forgotten, rewound, restarted = range(1000, 10_001, 1000), [], []
for count in forgotten:
    model.unlearn(ids=[f"c-{k}" for k in range(count - 1000, count)], errors="ignore")
    rewound.append(model.score(X_test, y_test))
    restarted.append(from_scratch(X[2 * count :], y[2 * count :]))

plt.plot(forgotten, rewound, "o-", label="rewind 50 steps (ε = 1)")
plt.plot(forgotten, restarted, "s--", label="50 steps from scratch (exact)")
plt.xlabel("customers forgotten, of 20,000")
plt.ylabel("test accuracy")
plt.legend()
plt.show()
