"""Seeded tables of the kind that people fit without scaling them first."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Table(NamedTuple):
    X: Any
    y: np.ndarray
    C: float
    #: Rows whose deletion moves the optimum most, and some others.
    hard_rows: list
    traits: list


def _add_columns(X, trait, rng):
    n = len(X)
    amounts = np.round(10 ** rng.uniform(2, 7) * rng.lognormal(size=(n, 2)), 2)
    seconds = 1.7e9 + np.round(rng.uniform(0, 10 ** rng.uniform(3, 8), n))
    columns = {
        "timestamp": seconds * rng.choice([1, 1e3, 1e9]),
        "start and end": np.c_[seconds, seconds + rng.integers(600, size=n)],
        "id": rng.choice([0, 1e6, 1e12]) + np.arange(n),
        "heavy tail": rng.lognormal(0, rng.uniform(2, 6), (n, 2)),
        "constant": np.full(n, rng.choice([1, 2024, 20240101, 1.7e9])),
        "repeated": amounts[:, [0, 0, 1, 1]] * [1, 1, 1, 100],
        "total": np.c_[amounts, amounts.sum(axis=1)],
        "sentinel": np.where(rng.random(n) < 0.03, 999999999, X[:, 0]),
        "one-hot": np.eye(4)[rng.integers(4, size=n)],
    }
    return np.c_[X, columns[trait]]


COLUMNS = ["timestamp", "start and end", "id", "heavy tail", "constant", "repeated"]
COLUMNS += ["total", "sentinel", "one-hot"]
OTHERS = ["offsets", "units", "huge rows", "rare class", "sorted", "sparse"]


def unscaled_table(seed, wide=False):
    """Draw a table. A wide one has over 2,000 weights."""
    rng = np.random.default_rng(seed)
    n, d = rng.choice([20, 120, 600]), rng.choice([2, 5, 30], p=[0.4, 0.4, 0.2])
    n_classes = rng.choice([2, 3, 5, 12 if d < 30 else 2], p=[0.5, 0.25, 0.15, 0.1])
    X = rng.standard_normal((n, d))
    scores = rng.choice([0.3, 2, 30]) * X @ rng.standard_normal((d, n_classes))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[-8:] = [0, 1] * 4
    traits = [trait for trait in COLUMNS if rng.random() < 0.15]
    traits += [trait for trait in OTHERS if rng.random() < 0.3]
    if "offsets" in traits:
        X = X + 10 ** rng.uniform(1, 6, d) * (rng.random(d) < 0.5)
    if "units" in traits:
        X = X * 10 ** rng.uniform(-3, 5, d)
    if "sorted" in traits:  # then an id column separates the classes
        X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    for trait in COLUMNS:
        if trait in traits:
            X = _add_columns(X, trait, rng)
    odd = rng.choice(n, 3, replace=False)
    if "huge rows" in traits:
        X[odd[: rng.integers(1, 4)]] *= 10 ** rng.uniform(2, 6)
    if "rare class" in traits:
        y[odd[: rng.integers(1, 4)]] = n_classes
    if wide:
        X = np.c_[X, rng.random((n, 2000 // (len(set(y)) - 1))) < 0.01]
    hard_rows = [*odd[:2], *np.setdiff1d(rng.choice(n, 4, replace=False), odd)[:1]]
    C = rng.choice([1.0, 1e-2, 1e2, 1e4, 1e6], p=[0.6, 0.1, 0.1, 0.1, 0.1])
    X = sparse.csr_array(X) if "sparse" in traits or (wide and n > 200) else X
    return Table(X, y, C, hard_rows, traits)
