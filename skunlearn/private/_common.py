"""What the private estimators share: units, and the wording of their guarantee."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._compat import Interval, StrOptions
from .._rows import Request, check_sample_ids
from ..accounting import NoiseRecord
from ..base import Guarantee
from ..exceptions import PartialUnlearningWarning

AUTO = StrOptions({"auto"})
COUNT = Interval(Integral, 1, None, closed="left")
EPSILON = Interval(Real, 0, math.inf, closed="right")
POSITIVE = Interval(Real, 0, None, closed="neither")

_UNCHANGED = "; nothing changed, since the fit is close to one without any given "


@contextmanager
def quiet_validation() -> Iterator[None]:
    """Silence the warnings of scikit-learn's checks that one valid row can set off."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


def owners_of(sample_ids: Any, n_rows: int, privacy_unit: str) -> np.ndarray | None:
    """Check the ids. If they are the privacy unit, number them from 0."""
    if sample_ids is None:
        if privacy_unit == "id":
            raise ValueError("privacy_unit='id' needs sample_ids in fit.")
        return None
    ids = check_sample_ids(sample_ids, n_rows)
    return np.unique(ids, return_inverse=True)[1] if privacy_unit == "id" else None


def private_guarantee(
    estimator: Any,
    mechanism: str,
    epsilon: float,
    noise: Sequence[NoiseRecord],
    assumptions: Sequence[str] = (),
    *,
    keeps_rows: bool = False,
) -> Guarantee:
    """Describe a private fit, or one that an infinite budget left unprotected."""
    if epsilon == math.inf:
        return Guarantee(
            kind="none",
            mechanism=f"{mechanism}, without noise",
            epsilon=math.inf,
            covers="weights",
        )
    by_id = estimator.privacy_unit == "id"
    counts = "numbers of rows and of ids are" if by_id else "number of rows is"
    return Guarantee(
        kind="private",
        mechanism=mechanism,
        epsilon=epsilon,
        delta=estimator.delta,
        unit=estimator.privacy_unit,
        covers="weights" if keeps_rows else "estimator",
        protects_retained=True,
        assumptions=(
            f"The {counts} public, with all settings that follow.",
            "The parameters and any earlier preprocessing did not depend on these "
            "rows, or their cost is added to this one.",
            *assumptions,
        ),
        not_covered=("The retained rows that the estimator stores. Release export().",)
        * bool(keeps_rows),
        noise=tuple(noise),
    )


def unchanged_guarantee(estimator: Any, request: Request) -> Guarantee:
    """Answer a request to an estimator that keeps no rows, and so cannot change."""
    fitted = estimator.history_[0]
    terms = fitted._guarantee()
    if fitted.kind == "none":
        warnings.warn(
            "Nothing was forgotten: with epsilon=inf the fit is not private, and no "
            "rows were kept to retrain on. Fit again without these rows.",
            PartialUnlearningWarning,
            stacklevel=2,
        )
        return replace(terms, not_covered=("The weights, which are as they were.",))
    if fitted.unit == "id" and not request.by_id:
        raise ValueError(
            "With privacy_unit='id', pass ids=... Positions may name only part of an "
            "id's rows, which the guarantee does not cover, and no ids were kept to "
            "check that against."
        )
    return replace(terms, mechanism=fitted.mechanism + _UNCHANGED + fitted.unit)
