"""Bounds on how often a classifier predicts each class, for whom.

A *cell* is the rows of one group that have one true label. A *rate* is the share of
some cells' rows that get a given prediction. Each constraint here bounds a rate, a
linear combination of rates, or the gap between the groups' highest and lowest rate.
Constraints hold no data, and can be shared between estimators.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

__all__ = [
    "ConstraintWarning",
    "DemographicParity",
    "EqualOpportunity",
    "EqualizedOdds",
    "FalseNegativeRate",
    "FalsePositiveRate",
    "Rate",
    "RateConstraint",
]


class ConstraintWarning(UserWarning):
    """A constraint is idle, uncontrolled or probably missed, or a model is constant.

    Examples
    --------
    Make it an error, so that such a model is never used:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ConstraintWarning)
    """


@dataclass(frozen=True)
class _Constraint:
    """A bound on rates, or on gaps between them, and so between 0 and 1."""

    bound: float | None = None
    name = ""

    def __post_init__(self) -> None:
        bound = self.bound
        if bound is not None and not (isinstance(bound, Real) and 0 <= bound <= 1):
            raise ValueError(f"bound must be in [0, 1] or None, got {bound!r}.")


@dataclass(frozen=True)
class DemographicParity(_Constraint):
    """Every class is predicted about as often in each group.

    Parameters
    ----------
    bound : float, default=None
        The most by which the highest group's rate may exceed the lowest's, as
        fairlearn's ``demographic_parity_difference`` reports it. By default, the
        estimator's ``bound``.

    Examples
    --------
    >>> DemographicParity(0.02)
    DemographicParity(bound=0.02)
    """

    name = "demographic_parity"


@dataclass(frozen=True)
class EqualizedOdds(_Constraint):
    """Among rows with one true label, each group gets about the same predictions.

    Parameters
    ----------
    bound : float, default=None
        The largest gap between two groups, in the true and in the false positive
        rate. With more classes, in each entry of the confusion matrix, normalised
        by true label. By default, the estimator's ``bound``.

    Examples
    --------
    >>> EqualizedOdds(0.03)
    EqualizedOdds(bound=0.03)
    """

    name = "equalized_odds"


@dataclass(frozen=True)
class EqualOpportunity(_Constraint):
    """Each group has about the same true positive rate.

    Parameters
    ----------
    bound : float, default=None
        The largest gap between two groups. By default, the estimator's ``bound``.
    pos_label : label, default=None
        The positive class. By default the greater of two, or each of several.

    Examples
    --------
    >>> EqualOpportunity(0.05, pos_label="hired")
    EqualOpportunity(bound=0.05, pos_label='hired')
    """

    pos_label: Any = None
    name = "equal_opportunity"


@dataclass(frozen=True)
class _ErrorRate(_Constraint):
    pos_label: Any = None
    per_group: bool = False


@dataclass(frozen=True)
class FalseNegativeRate(_ErrorRate):
    """At most a given share of the positive rows is missed.

    Parameters
    ----------
    bound : float, default=None
        The highest rate. By default, the estimator's ``bound``.
    pos_label : label, default=None
        The positive class. By default the greater of two, or each of several.
    per_group : bool, default=False
        Whether to bound the rate in each group, rather than over all rows.

    Examples
    --------
    >>> FalseNegativeRate(0.2, per_group=True)
    FalseNegativeRate(bound=0.2, pos_label=None, per_group=True)
    """

    name = "false_negative_rate"


@dataclass(frozen=True)
class FalsePositiveRate(_ErrorRate):
    """At most a given share of the other rows is predicted to be positive.

    Parameters
    ----------
    bound : float, default=None
        The highest rate. By default, the estimator's ``bound``.
    pos_label : label, default=None
        The positive class. By default the greater of two, or each of several.
    per_group : bool, default=False
        Whether to bound the rate in each group, rather than over all rows.

    Examples
    --------
    >>> FalsePositiveRate(0.01, pos_label="spam")
    FalsePositiveRate(bound=0.01, pos_label='spam', per_group=False)
    """

    name = "false_positive_rate"


@dataclass(frozen=True)
class Rate:
    """The share of some rows that get a prediction: a term of a `RateConstraint`.

    Parameters
    ----------
    prediction : label
        The predicted class.
    groups : list, default=None
        Count only rows of these groups. With several sensitive columns, a group is
        a tuple.
    labels : list, default=None
        Count only rows with these true labels.
    cells : list of (group, label), default=None
        Count the rows of just these cells, in place of ``groups`` and ``labels``.

    Examples
    --------
    >>> recall_among_women = Rate(1, groups=["F"], labels=[1])
    """

    prediction: Any
    groups: Any = field(default=None, kw_only=True)
    labels: Any = field(default=None, kw_only=True)
    cells: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.cells is not None and not (self.groups is None and self.labels is None):
            raise ValueError("Give either cells, or groups and labels, not both.")
        for name in ("groups", "labels", "cells"):
            values = getattr(self, name)
            if values is None:
                continue
            if np.isscalar(values) or not len(values):
                raise ValueError(f"{name} must be a non-empty list, got {values!r}.")
            object.__setattr__(self, name, tuple(values))
        if any(np.isscalar(cell) or len(cell) != 2 for cell in self.cells or ()):
            raise ValueError(f"cells must be (group, label) pairs, got {self.cells!r}.")


@dataclass(frozen=True)
class RateConstraint:
    """The general form: a linear combination of rates is at most a bound.

    Parameters
    ----------
    terms : list of (float, Rate)
        Each rate, with its coefficient. For a lower bound, negate both sides.
    bound : float, default=None
        The most that the sum may be. By default, the estimator's ``bound``.
    name : str, default="rate_constraint"
        What reports and warnings call it.

    Examples
    --------
    The four-fifths rule: women are chosen at least 0.8 times as often as men.

    >>> men, women = Rate(1, groups=["M"]), Rate(1, groups=["F"])
    >>> rule = RateConstraint([(0.8, men), (-1, women)], 0, name="four_fifths")

    Between 10% and 20% of all rows are chosen:

    >>> quota = [RateConstraint([(1, Rate(1))], 0.2),
    ...          RateConstraint([(-1, Rate(1))], -0.1)]
    """

    terms: Sequence[tuple[float, Rate]]
    bound: float | None = None
    name: str = "rate_constraint"

    def __post_init__(self) -> None:
        terms = self.terms
        if not (isinstance(terms, Sequence) and terms and all(map(_is_term, terms))):
            raise ValueError(
                "terms must be a non-empty list of (coefficient, Rate) pairs, each "
                f"coefficient finite and not 0. Got {terms!r}."
            )
        if self.bound is not None and not _is_finite(self.bound):
            raise ValueError(f"bound must be finite or None, got {self.bound!r}.")
        object.__setattr__(self, "terms", tuple((float(w), r) for w, r in terms))


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_term(term: Any) -> bool:
    if not isinstance(term, Sequence) or len(term) != 2:
        return False
    return _is_finite(term[0]) and term[0] != 0 and isinstance(term[1], Rate)
