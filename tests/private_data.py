"""Synthetic rows on which an unconstrained classifier is unfair."""

import numpy as np


def unfair(n_rows=6000, n_groups=2, n_classes=2, seed=0):
    """Return X, y and groups. X shows the group, and later groups score higher."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n_rows)
    skills = rng.normal(size=(n_rows, 3))
    merit = skills @ [1.0, 0.7, 0.0] + 1.5 * groups / (n_groups - 1)
    merit += 0.7 * rng.normal(size=n_rows)
    y = np.digitize(merit, np.linspace(-0.7, 2.7, n_classes + 1)[1:-1])
    return np.column_stack([skills, np.eye(n_groups)[groups]]), y, groups


def gap(chosen, groups):
    return np.ptp([chosen[groups == group].mean() for group in np.unique(groups)])
