"""Bounds on how often a classifier predicts each class, for whom.

A *cell* is the rows of one group that have one true label. A *rate* is the share of
some cells' rows that get a given prediction. Each constraint here bounds a rate, a
linear combination of rates, or the gap between the groups' highest and lowest rate.
Constraints hold no data, and can be shared between estimators.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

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
    """A constraint is idle, cannot be controlled, or is probably not met.

    Examples
    --------
    Make it an error, so that such a model is never used:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ConstraintWarning)
    """


class _Term(NamedTuple):
    """A weighted rate, in codes. A cell is ``group * n_classes + label``."""

    weight: float
    cells: tuple[int, ...]
    prediction: int


class _Statistic(NamedTuple):
    """A sum of terms, and the one group that it concerns, if there is one."""

    terms: list[_Term]
    group: int | None = None


@dataclass(frozen=True)
class _Constraint:
    """Expands into rows of statistics. A gap bounds each row's spread."""

    bound: float | None = None
    name = ""
    _is_gap = False

    def __post_init__(self) -> None:
        bound = self.bound
        if bound is not None and not (isinstance(bound, Real) and 0 <= bound <= 1):
            raise ValueError(f"bound must be in [0, 1] or None, got {bound!r}.")

    def _expand(self, groups: list, classes: list) -> Iterator[list[_Statistic]]:
        raise NotImplementedError

    def _absent_groups(self, groups: list) -> list:
        """Return the groups that it names, and that are not among these."""
        return []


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
    _is_gap = True

    def _expand(self, groups: list, classes: list) -> Iterator[list[_Statistic]]:
        labels = range(len(classes))
        for prediction in _positives(None, classes):
            yield _each_group(groups, classes, labels, prediction)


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
    _is_gap = True

    def _expand(self, groups: list, classes: list) -> Iterator[list[_Statistic]]:
        for label in range(len(classes)):
            for prediction in _positives(None, classes):
                yield _each_group(groups, classes, [label], prediction)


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
    _is_gap = True

    def _expand(self, groups: list, classes: list) -> Iterator[list[_Statistic]]:
        for label in _positives(self.pos_label, classes):
            yield _each_group(groups, classes, [label], label)


@dataclass(frozen=True)
class _ErrorRate(_Constraint):
    pos_label: Any = None
    per_group: bool = False

    def _errors(self, positive: int, others: list[int]) -> tuple[list[int], list[int]]:
        """Return the true labels and the predictions that make up this error."""
        raise NotImplementedError

    def _expand(self, groups: list, classes: list) -> Iterator[list[_Statistic]]:
        everyone = range(len(groups))
        for positive in _positives(self.pos_label, classes):
            others = [code for code in range(len(classes)) if code != positive]
            labels, predictions = self._errors(positive, others)
            for group in everyone if self.per_group else [None]:
                cells = _cells(everyone if group is None else [group], labels, classes)
                yield [_Statistic([_Term(1.0, cells, p) for p in predictions], group)]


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

    def _errors(self, positive: int, others: list[int]) -> tuple[list[int], list[int]]:
        return [positive], others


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

    def _errors(self, positive: int, others: list[int]) -> tuple[list[int], list[int]]:
        return others, [positive]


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

    def _named_groups(self) -> list:
        return [*(self.groups or ()), *(group for group, _ in self.cells or ())]

    def _term(self, weight: float, groups: list, classes: list) -> _Term:
        pairs = self.cells or [
            (group, label)
            for group in self.groups or groups
            for label in self.labels or classes
        ]
        place = {group: code for code, group in enumerate(groups)}
        cells = {
            place[group] * len(classes) + _code(label, classes)
            for group, label in pairs
            if group in place
        }
        return _Term(weight, tuple(sorted(cells)), _code(self.prediction, classes))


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
    _is_gap = False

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

    def _expand(self, groups: list, classes: list) -> Iterator[list[_Statistic]]:
        terms = [rate._term(weight, groups, classes) for weight, rate in self.terms]
        if all(term.cells for term in terms):
            yield [_Statistic(terms)]

    def _absent_groups(self, groups: list) -> list:
        named = (group for _, rate in self.terms for group in rate._named_groups())
        return [group for group in dict.fromkeys(named) if group not in groups]


_BY_NAME = {
    kind.name: kind
    for kind in (
        DemographicParity,
        EqualizedOdds,
        EqualOpportunity,
        FalseNegativeRate,
        FalsePositiveRate,
    )
}


def _resolve(constraints: Any) -> list[Any]:
    """Turn None, a name, an object or a list of them into a list of objects."""
    if constraints is None:
        return []
    resolved = []
    for item in constraints if isinstance(constraints, list | tuple) else [constraints]:
        if isinstance(item, str) and item in _BY_NAME:
            item = _BY_NAME[item]()
        if not isinstance(item, _Constraint | RateConstraint):
            raise ValueError(
                f"A constraint must be one of {sorted(_BY_NAME)}, or an object from "
                f"skunlearn.constraints. Got {item!r}."
            )
        resolved.append(item)
    return resolved


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_term(term: Any) -> bool:
    if not isinstance(term, Sequence) or len(term) != 2:
        return False
    return _is_finite(term[0]) and term[0] != 0 and isinstance(term[1], Rate)


def _code(label: Any, classes: list) -> int:
    if label not in classes:
        raise ValueError(f"The label {label!r} is not among the classes {classes}.")
    return classes.index(label)


def _positives(pos_label: Any, classes: list) -> Sequence[int]:
    if pos_label is not None:
        return [_code(pos_label, classes)]
    return [1] if len(classes) == 2 else range(len(classes))


def _cells(
    groups: Sequence[int], labels: Sequence[int], classes: list
) -> tuple[int, ...]:
    return tuple(group * len(classes) + label for group in groups for label in labels)


def _each_group(
    groups: list, classes: list, labels: Sequence[int], prediction: int
) -> list[_Statistic]:
    return [
        _Statistic([_Term(1.0, _cells([group], labels, classes), prediction)], group)
        for group in range(len(groups))
    ]
