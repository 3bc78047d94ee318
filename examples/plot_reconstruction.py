"""
What unlearning does not promise
================================

A certificate says that the new model, seen *alone*, tells next to nothing of the
deleted rows. Someone who kept the old model too can subtract the two. For a linear
model that difference is the deleted row, even after exact retraining (Bertran et al.
2024).
"""

# %%
import copy

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skunlearn import CoreSwapRidge

X, y = load_digits(return_X_y=True)
X, X_public, y, _ = train_test_split(X / 16, y, test_size=0.5, random_state=0)
alpha = 1.0
before = CoreSwapRidge(alpha=alpha).fit(X, y)

# %%
# Deleting a row :math:`x` moves the weights along :math:`M^{-1} x`, where
# :math:`M = X^T X + \alpha I`, with a 1 added to each row for the intercept. So
# multiply the change by :math:`M`, and scale it until that entry is 1. The attacker
# does not need the training rows: similar, public rows give an estimate of :math:`M`.


def reconstruct(before, after, known_rows):
    rows = np.column_stack([known_rows, np.ones(len(known_rows))])
    metric = rows.T @ rows + np.diag([alpha] * known_rows.shape[1] + [0])
    change = np.append(before.coef_ - after.coef_, before.intercept_ - after.intercept_)
    row = metric @ change
    return row[:-1] / row[-1]


titles = ["deleted\nrow", "from the\nother rows", "from public\nrows"]
fig, axes = plt.subplots(3, 8, figsize=(9, 3.6), layout="constrained")
for position, column in enumerate(axes.T):
    after = copy.deepcopy(before).unlearn(position)
    images = [
        X[position],
        reconstruct(before, after, np.delete(X, position, axis=0)),
        reconstruct(before, after, X_public),
    ]
    for ax, image, title in zip(column, images, titles, strict=True):
        ax.imshow(image.reshape(8, 8), cmap="gray_r", vmin=0, vmax=1)
        ax.set(xticks=[], yticks=[], ylabel=title if position == 0 else None)
print("The certificate says:", after.certificate_.kind)
plt.show()

# %%
# The certificate is true, and the row is still recovered. Delete the copies and backups
# of the old model, and serve requests in batches. Where old models cannot be recalled,
# only training that is private to its last step helps: see
# :class:`~skunlearn.RateConstrainedDPClassifier`.
