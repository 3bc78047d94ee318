"""What the wrappers share: raw rows, fit parameters, and the terms of exactness."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import validate_data

from .._compat import HasMethods, _fit_context
from .._rows import Rows, is_per_row
from ..base import BaseUnlearner, Guarantee
from ..exceptions import PartialUnlearningWarning

Self = TypeVar("Self", bound="BaseRefitter")

INDEPENDENT_REQUESTS = "requests do not depend on the model or its predictions"


class BaseRefitter(MetaEstimatorMixin, BaseUnlearner):
    """Keeps rows as they came, and fits clones of an estimator on those left."""

    _parameter_constraints: dict[str, list[Any]] = {"estimator": [HasMethods(["fit"])]}

    estimator: Any

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self: Self, X: Any, y: Any = None, *, sample_ids: Any = None, **params: Any
    ) -> Self:
        """Fit, and keep a copy of the rows.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or list of n_samples rows
            Whatever ``estimator`` takes.
        y : array-like of n_samples rows, default=None
            The targets.
        sample_ids : array-like of shape (n_samples,), default=None
            Strings or integers, for ``unlearn(ids=...)``. One id may own many rows.
        **params : dict
            Passed to each ``estimator.fit``. A value with one entry for each row,
            such as ``sample_weight``, is deleted with its rows.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params).estimator.fit
        return self._fit_afresh(X, y, sample_ids=sample_ids, **params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches this object and its estimator.

        Returns
        -------
        routing : MetadataRouter
            ``sample_ids`` stays here, and the rest goes to the estimator's ``fit``.
        """
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=to_fit)

    def _keep(self, X: Any, y: Any, sample_ids: Any, params: dict[str, Any]) -> None:
        """Copy the rows, and note what the certificates must say of this estimator."""
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                f"{type(self).__name__} cannot take a precomputed kernel or distance "
                "matrix: a deleted row would remain as a column. Pass the features."
            )
        validate_data(self, X, y, skip_check_array=True)
        per_row = {k: v for k, v in params.items() if is_per_row(v, X)}
        self._rows = Rows({"X": X, "y": y, **per_row}, sample_ids)
        self._row_params = list(per_row)
        self._other_params = {
            name: copy.deepcopy(value)
            for name, value in params.items()
            if name not in per_row and value is not None
        }
        self._assumptions, self._not_covered = _caveats(self.estimator)
        self._assumptions += [
            f"the fit parameter {name!r} does not depend on the deleted rows"
            for name in self._other_params
        ]

    def _fit_arguments(self, positions: np.ndarray) -> tuple[Any, Any, dict[str, Any]]:
        """Return X, y and the fit parameters of some rows, as copies."""
        take = self._rows.take
        params = {name: take(name, positions) for name in self._row_params}
        params |= copy.deepcopy(self._other_params)
        return take("X", positions), take("y", positions), params

    def _exact(self, mechanism: str, *assumptions: str) -> Guarantee:
        if self._not_covered and self.history_:
            message = f"Deleted rows may remain in: {'; '.join(self._not_covered)}."
            warnings.warn(message, PartialUnlearningWarning, stacklevel=2)
        return Guarantee(
            kind="exact",
            mechanism=mechanism,
            assumptions=(*assumptions, *self._assumptions),
            not_covered=tuple(self._not_covered),
        )

    def __getstate__(self) -> dict[str, Any]:
        # The caller's own object may have been fitted, on rows since deleted.
        return super().__getstate__() | {"estimator": clone(self.estimator, safe=False)}

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        for name in (
            "estimator_type",
            "input_tags",
            "target_tags",
            "classifier_tags",
            "regressor_tags",
            "non_deterministic",
            "no_validation",
        ):
            setattr(tags, name, copy.deepcopy(getattr(inner, name)))
        return tags


def for_serving(estimator: Any) -> Any:
    """Copy a fitted estimator, without its rows if it knows how to drop them."""
    if isinstance(estimator, BaseUnlearner):
        return estimator.export()
    return copy.deepcopy(estimator)


def settings_of(part: Any, name: str = "estimator") -> Iterator[tuple[str, Any]]:
    """Name an estimator and all that it is set up with, a search's candidates too."""
    yield name, part
    if isinstance(part, FrozenEstimator | type):
        return
    if hasattr(part, "get_params"):
        inner = part.get_params(deep=False)
    elif isinstance(part, dict):
        inner = part
    elif hasattr(part, "get_n_splits"):
        inner = {"random_state": getattr(part, "random_state", None)}
    else:
        inner = {}
    for key, value in inner.items():
        yield from settings_of(value, f"{name}__{key}")
    if isinstance(part, list | tuple):
        for value in part:
            yield from settings_of(value, name)


def is_set(setting: str, name: str, value: Any) -> bool:
    """Tell whether an entry of `settings_of` gives that setting a value."""
    is_value = value is not None and not isinstance(value, list | tuple)
    return is_value and name.endswith(f"__{setting}")


def _caveats(estimator: Any) -> tuple[list[str], list[str]]:
    """List what a clone and a refit do not renew: to assume, and to leave uncovered."""
    assumptions, not_covered = {}, {}
    for name, part in settings_of(estimator):
        if isinstance(part, FrozenEstimator):
            assumptions[name] = f"what is frozen in {name} never saw the deleted rows"
        elif is_set("memory", name, part):
            not_covered[name] = f"the cache on disk of {name}"
    return list(assumptions.values()), list(not_covered.values())
