"""
Audit an unlearner
==================

The audits take any estimator that has ``unlearn(idx)``. We write a bad one, which
keeps its model as it was, and set it beside an exact one. The data is
synthetic, with noisy labels that a forest can only fit by memorising them.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.tree import ExtraTreeClassifier

from skunlearn import CoreSwapMean, RetrainUnlearner
from skunlearn.audit import (
    compare_to_retrain,
    empirical_epsilon,
    find_residue,
    membership_inference,
)
from skunlearn.plot import MembershipRocDisplay

X, y = make_classification(1200, 8, flip_y=0.5, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, test_size=400, random_state=0)
deleted, test = np.arange(300), {"X_test": X_test, "y_test": y_test}


class Pretender(RandomForestClassifier):
    def unlearn(self, idx):
        return self


unlearners = {
    "pretender": Pretender(20),
    "retraining": RetrainUnlearner(RandomForestClassifier(20)),
}

# %%
# Is it as close to a retrain as another retrain is?
# --------------------------------------------------
# Forests are random, so even two retrains disagree. The pretender is far beyond that
# spread on the deleted rows, and looks fine on the test rows.

for name, unlearner in unlearners.items():
    print(name)
    print(compare_to_retrain(unlearner, X, y, deleted, **test, random_state=0), "\n")

# %%
# Can an attacker tell the deleted rows from unseen ones?
# -------------------------------------------------------

fig, axes = plt.subplots(1, 2, figsize=(9, 4.6), layout="constrained")
for (name, unlearner), ax in zip(unlearners.items(), axes, strict=True):
    result = membership_inference(unlearner, X, y, deleted, **test, random_state=0)
    MembershipRocDisplay.from_audit(result, ax=ax)
    ax.set_title(f"{name}: {'exposed' if result.exposed else 'not exposed'}")
print(result)

# %%
# The last column is an attacker who also holds the model from before the request. It
# succeeds even against retraining, and no certificate promises otherwise.
#
# Is the certificate's ε true?
# ----------------------------
# An attack on many runs, with a canary and without, bounds ε from below. Even on this
# worst case, its curve stays under the limit that the core swap's claim sets.

rows = np.array([[-1.0]] * 9 + [[1.0]])
model = CoreSwapMean(epsilon=3, mechanism="swap", capacity=1)
result = empirical_epsilon(model, rows, None, 9, n_runs=1000, random_state=0)
MembershipRocDisplay.from_audit(result)
print(result)

# %%
# Is a row still in the saved object?
# -----------------------------------

model = RetrainUnlearner(ExtraTreeClassifier()).fit(X, y)
print("before:", find_residue(model, X[:1]))
print("after: ", find_residue(model.unlearn(0), X[:1]))
plt.show()
