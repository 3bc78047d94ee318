"""What the wrappers share: raw rows, fit parameters, and the terms of exactness."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import validate_data

from .._compat import HasMethods, _fit_context
from .._refit import FitCall, Survivors, check_can_clone
from .._rows import Request
from ..base import BaseUnlearner, Guarantee
from ..exceptions import warn_caller, warn_of_partial

Self = TypeVar("Self", bound="BaseRefitter")

_ROUTED = (
    "fit",
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "transform",
)


class BaseRefitter(MetaEstimatorMixin, BaseUnlearner):
    """Keeps rows as they came, and fits clones of an estimator on those left."""

    _parameter_constraints: dict[str, list[Any]] = {"estimator": [HasMethods(["fit"])]}

    estimator: Any
    # If not, some random choices outlast a request, with a seed or without.
    _refits_whole = True
    # The fields of a FitCall and of its Survivors, as plain data.
    _call: dict[str, Any]
    _survivors: dict[str, Any]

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
            Strings, integers or UUIDs, for ``unlearn(ids=...)``. Rows may share one.
        **params : dict
            Passed to each ``estimator.fit``. A value with one entry for each row,
            such as ``sample_weight``, is deleted with its rows. So are copies of
            training rows within a value, such as ``eval_set``.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_can_clone(self)
        return self._fit_afresh(
            X, y, self._routed("fit", params), sample_ids=sample_ids
        )

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches this object and its estimator.

        Returns
        -------
        routing : MetadataRouter
            ``sample_ids`` stays here, and the rest goes to the estimator.
        """
        mapping = MethodMapping()
        for method in _ROUTED:
            mapping.add(caller=method, callee=method)
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=mapping)

    def _routed(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Return a method's parameters under the estimator's names for them."""
        if params and method in _ROUTED and get_config()["enable_metadata_routing"]:
            return process_routing(self, method, **params).estimator[method]
        return params

    def _keep(self, X: Any, y: Any, sample_ids: Any, params: dict[str, Any]) -> None:
        """Copy the rows, and note what the certificates must say of this estimator."""
        validate_data(self, X, y, skip_check_array=True)
        call, self._rows = FitCall.of(self.estimator, X, y, sample_ids, params)
        self._note(call, self.estimator, X)

    def _note(self, call: FitCall, estimator: Any, X: Any) -> None:
        survivors = Survivors.of(estimator, "estimator", with_seeds=self._refits_whole)
        survivors = survivors.plus(Survivors.of_fit(estimator, "estimator", call, X))
        self._call, self._survivors = call._asdict(), survivors._asdict()

    def _refit_after(self, request: Request) -> Guarantee:
        """Refit what a request touches."""
        raise NotImplementedError

    def _forget(self, request: Request) -> Guarantee:
        self._drop_copies()
        try:
            return self._refit_after(request)
        except ValueError as error:
            raise ValueError(
                f"Nothing was deleted, since {type(self.estimator).__name__} cannot be "
                f"fitted on the rows that would remain: {error}"
            ) from error

    def _drop_copies(self) -> None:
        if self._call["copies"]:
            self._call = FitCall(**self._call).on(self._rows.positions())._asdict()

    def _exact(self, mechanism: str, *assumptions: str) -> Guarantee:
        survivors = Survivors(assumptions).plus(Survivors.restore(self._survivors))
        if survivors.not_covered and self.history_:
            warn_of_partial(survivors.not_covered)
        return Guarantee(kind="exact", mechanism=mechanism, **survivors._asdict())

    def _warn_of_rows(self, parts: list[str]) -> None:
        if parts:
            warn_caller(
                f"This export holds retained training rows, which {parts[0]} needs to "
                "work. Guard it like the data, and replace it after every request.",
            )

    def _migrate(self, saved_format: int) -> None:
        state = self.__dict__
        per_row = {name: name for name in state.pop("_row_params")}
        call = FitCall.of_format_1(per_row, state.pop("_other_params"), {}, self._rows)
        del state["_assumptions"], state["_not_covered"]
        self._note(call, self._fit_params["estimator"], self._rows.retained("X"))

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
