"""Pairs of data sets that differ only in the rows that will be deleted."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from ._problem import N_ROWS, Problem

# The first and the last rows are among them, since an order of appearance shows those.
REQUESTS = ([0, 1], [30, 31, N_ROWS - 2, N_ROWS - 1])
DELETED = np.concatenate(REQUESTS)

Change = Callable[[Problem, Problem, np.random.Generator], None]


def pairs_of(
    estimator: Any, changes: Sequence[Change], seed: int
) -> Iterator[tuple[Problem, Problem]]:
    """Yield pair after pair, each with new retained rows."""
    rng = np.random.default_rng(seed)
    for rows in itertools.count(int(rng.integers(2**31))):
        one, other = Problem(estimator, rows), Problem(estimator, rows)
        for change in changes:
            change(one, other, rng)
        yield one, other


def changes_for(estimator: Any, assumptions: Sequence[str]) -> dict[str, Change]:
    """Name the differences that the estimator may meet, and promises to hide."""
    public = " ".join(text for text in assumptions if "public" in text).lower()
    tags = get_tags(estimator).input_tags
    hides_labels = is_classifier(estimator) and "label" not in public
    has_groups = has_fit_parameter(estimator, "sensitive_features")
    changes = {
        "being outliers": (outliers, True),
        "their ids": (ids, True),
        "their weights": (weights, _weight_parameter(estimator) is not None),
        "which values are zero": (zeros, tags.sparse),
        "which values are missing": (gaps, tags.allow_nan),
        "a class that only they hold": (own_class, hides_labels),
        "a long label that only they hold": (own_label, hides_labels),
        "a group that only they hold": (
            own_group,
            has_groups and "group" not in public,
        ),
    }
    return {name: change for name, (change, applies) in changes.items() if applies}


def values(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    donor = Problem(one.estimator, int(rng.integers(2**31)))
    other.X[DELETED] = donor.X[DELETED]
    if one.y is not None:
        other.y[DELETED] = donor.y[DELETED]
    if "sensitive_features" in other.params:
        other.params["sensitive_features"][REQUESTS[0]] = 1


def outliers(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    other.X[DELETED] *= 10 ** rng.uniform(0.5, 4)
    if one.y is not None and not is_classifier(one.estimator):
        other.y[DELETED] *= 10 ** rng.uniform(0.5, 4)


def ids(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    # They are longer and shorter than the rest, and sort before and after them.
    names = one.ids.tolist()
    long = "x" * rng.integers(15, 40)
    for row, name in zip(DELETED, np.repeat([f"z{long}", "a0", long], 2), strict=True):
        names[row] = str(name)
    other.params["sample_ids"] = np.array(names)


def weights(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    name: Any = _weight_parameter(one.estimator)
    one.params[name] = rng.uniform(0.5, 2, N_ROWS)
    other.params[name] = one.params[name].copy()
    other.params[name][DELETED] = rng.permutation([0, 0.01, 1, 3, 10, 100])


def zeros(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    other.X[DELETED, rng.integers(other.X.shape[1], size=len(DELETED))] = 0
    one.X, other.X = sparse.csr_matrix(one.X), sparse.csr_matrix(other.X)


def gaps(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    other.X[DELETED, rng.integers(other.X.shape[1], size=len(DELETED))] = np.nan


def own_class(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    other.y[DELETED] = 2


def own_label(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    one.y = np.array(["no", "yes"])[one.y]
    # It sorts first, and so moves the codes of the others.
    other.y = np.where(np.isin(np.arange(N_ROWS), DELETED), "a-long-label", one.y)


def own_group(one: Problem, other: Problem, rng: np.random.Generator) -> None:
    other.params["sensitive_features"][DELETED] = -1


def _weight_parameter(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = _weight_parameter(last)
        return name and f"{step}__{name}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    inner = getattr(estimator, "estimator", None)
    return None if inner is None else _weight_parameter(inner)
