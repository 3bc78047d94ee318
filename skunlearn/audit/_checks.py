"""Run the contract's checks: all at once, or one by one under pytest."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

from ._contract import CHECKS


def check_unlearner(estimator: Any) -> None:
    """Check that an estimator keeps skunlearn's contract.

    One or two hundred clones are fitted on small synthetic data sets, so pass a quick
    configuration. The checks cover requests by position, mask and id; bad requests;
    certificates; what is saved and exported, and whether it depends on the deleted
    rows; fresh noise; and whether the rows are forgotten as well as is claimed.
    ``partial_fit`` and ``correct`` are checked too, where they take ``sample_ids`` and
    ``request_id`` and the estimator has ``holds``.

    Parameters
    ----------
    estimator : estimator
        An instance, which is not changed.

    Raises
    ------
    AssertionError
        It names every check that failed, and why.

    See Also
    --------
    parametrize_with_unlearner_checks : The same, as one pytest test for each check.
    sklearn.utils.estimator_checks.check_estimator : scikit-learn's own contract.

    Examples
    --------
    >>> from skunlearn import CoreSwapMean
    >>> from skunlearn.audit import check_unlearner
    >>> check_unlearner(CoreSwapMean())
    """
    if isinstance(estimator, type):
        raise TypeError(f"Pass an instance, such as {estimator.__name__}().")
    name = type(estimator).__name__
    if not hasattr(estimator, "unlearn"):
        raise AssertionError(f"{name} has no unlearn method.")
    failures = {}
    for check in CHECKS:
        try:
            check(estimator)
        except Exception as error:
            failures[check.__name__] = error
    if failures:
        lines = (
            f"- {check}: {error if isinstance(error, AssertionError) else repr(error)}"
            for check, error in failures.items()
        )
        heading = f"{name} fails {len(failures)} of {len(CHECKS)} checks:"
        first = next(iter(failures.values()))
        raise AssertionError("\n".join([heading, *lines])) from first


def parametrize_with_unlearner_checks(estimators: Iterable[Any]) -> Callable[..., Any]:
    """Make a pytest test run once for each estimator and each check.

    Parameters
    ----------
    estimators : list of estimators
        Instances, as for :func:`check_unlearner`.

    Returns
    -------
    decorator : pytest.MarkDecorator
        For a test that takes ``estimator`` and ``check``.

    Examples
    --------
    >>> from skunlearn import CoreSwapMean
    >>> from skunlearn.audit import parametrize_with_unlearner_checks
    >>> @parametrize_with_unlearner_checks([CoreSwapMean()])
    ... def test_contract(estimator, check):
    ...     check(estimator)
    """
    import pytest

    cases = [(estimator, check) for estimator in estimators for check in CHECKS]
    names = [re.sub(r"\s", "", f"{e!r}-{check.__name__}") for e, check in cases]
    return pytest.mark.parametrize("estimator, check", cases, ids=names)
