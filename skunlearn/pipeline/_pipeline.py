"""A scikit-learn pipeline in which every step forgets.

The last step decides what a request does:

- It unlearns and keeps its rows (``_delegates``). The earlier steps are updated by a
  :class:`Plan` or else refitted, and the last step is handed the request.
- It is private and keeps no rows. Nor does the pipeline, and no step changes.
- It is anything else. A clone of the whole pipeline is fitted again.

The caller holds the step objects, so a draft cannot rebind them. It collects their
next states in ``_drafts``, and the commit moves those into the caller's objects.
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import pipeline as stock
from sklearn.utils.metaestimators import available_if

from .._compat import SETTINGS, _fit_context, has_callbacks
from .._digest import chain, model_digest
from .._rows import Request, Tally
from .._solvers.grid import Unsure
from .._state import shallow_copy
from ..base import BaseUnlearner, Guarantee
from . import _explain
from ._coverage import extend, has_seeded_step, warn_of
from ._export import export
from ._fitting import FitCall, with_sample_ids
from ._parameters import Rewritten, without_generators
from ._plan import MustRefit, Plan
from ._route import Routes, prepare
from ._tree import as_chain, is_placeholder, last_name, links, named_chain, walk

_RETRAINED = Guarantee(kind="exact", mechanism="refitting every step")
_CHANGED = (
    "A step was changed or refitted after the pipeline's fit, so its certificate no "
    "longer applies. Fit the pipeline again."
)


def _last_has(method: str) -> Any:
    return lambda self: hasattr(stock.Pipeline(self.steps), method)


class Pipeline(BaseUnlearner, stock.Pipeline):
    """A :class:`sklearn.pipeline.Pipeline` that erases rows from every step.

    It keeps a copy of the raw rows, and is correct for any transformer and any last
    step, by refitting on those that remain. Common transformers before a skunlearn
    estimator are updated without a refit: :meth:`explain` says which. If the last
    step is private and keeps no rows, the pipeline keeps none either.

    Parameters
    ----------
    steps : list of (str, estimator)
        As in scikit-learn.
    transform_input : list of str, default=None
        As in scikit-learn.
    memory : None, default=None
        Anything else is refused, since a cache would leave rows on disk.
    verbose : bool, default=False
        As in scikit-learn.

    Attributes
    ----------
    history_ : list of Certificate
        Every certificate since ``fit``. The last is ``certificate_``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skunlearn import CoreSwapRidge
    >>> from skunlearn.pipeline import Pipeline
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> model = Pipeline([("scale", StandardScaler()), ("ridge", CoreSwapRidge())])
    >>> model.fit(X, y).unlearn(0).certificate_.not_covered
    ()
    >>> np.allclose(model["scale"].mean_, X[1:].mean(axis=0))
    True
    """

    __metadata_request__fit: dict[str, Any] = {}

    steps: list[tuple[str, Any]]
    _cache: Routes | None
    # The fields of a FitCall, as plain data. None where no rows are kept.
    _call: dict[str, Any] | None = None
    # The digest of the last step, if it unlearns, as the pipeline left it.
    _last_digest: str | None
    # Only in a draft: the steps' next states, and the rows that the plan must erase.
    _drafts: list[Any] | None = None
    _leaving: np.ndarray | None = None

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Pipeline:
        """Fit every step, and keep a copy of the raw rows.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or list of texts
            The raw rows.
        y : array-like, default=None
            The targets.
        **params : dict
            ``sample_ids`` and ``sensitive_features`` by their bare names, with
            metadata routing on or off. Any others as in scikit-learn. One that has an
            entry for each row is erased with the row.

        Returns
        -------
        self : object
            The fitted pipeline.
        """
        self._fit_by("fit", X, y, params)
        return self

    @available_if(_last_has("fit_transform"))
    @_fit_context(prefer_skip_nested_validation=False)
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit as :meth:`fit` does, and return the transformed rows."""
        return self._fit_by("fit_transform", X, y, params)

    @available_if(_last_has("fit_predict"))
    @_fit_context(prefer_skip_nested_validation=False)
    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit as :meth:`fit` does, and return the last step's predictions."""
        return self._fit_by("fit_predict", X, y, params)

    def explain(self) -> str:
        """Say how a request will handle each step, and which makes requests slow.

        Returns
        -------
        str
            One line for each step of the fitted pipeline, and a verdict.
        """
        with self._lock():
            self._check_fitted()
            head, last = self._split()
            name = last_name(self)
            if not self._keeps_rows():
                return _explain.when_private(head, name, last)
            if not self._delegates():
                return _explain.when_refitting(head, name, last)
            routes = self._cache or self._prepare(head, shallow_copy(last))
            return _explain.when_updating(head, routes.by_step, name, last)

    def get_metadata_routing(self) -> Any:
        """Return scikit-learn's routing for a pipeline, with ``sample_ids`` added.

        Returns
        -------
        MetadataRouter
        """
        return with_sample_ids(super().get_metadata_routing())

    def __copy__(self) -> Pipeline:
        # With shared steps, one copy's refit would put back what the other deleted.
        return copy.deepcopy(self)

    # The steps

    def _split(self) -> tuple[stock.Pipeline, Any]:
        """Return the steps before the last as one flat container, and the last."""
        named = list(named_chain(self))
        if self._drafts:
            named = [(name, self._drafts[i]) for i, (name, _) in enumerate(named)]
        return as_chain(named[:-1]), named[-1][1]

    def _last(self) -> Any:
        return (self._drafts or links(self))[-1]

    def _stage(self, head: stock.Pipeline, last: Any) -> None:
        """Set the states that the commit will give the steps."""
        self._drafts = [*links(head), last]
        self._last_digest = last.certificate_.model_digest if _is_step(last) else None

    def _delegates(self) -> bool:
        """Tell whether the last step is still the unlearner that holds these rows."""
        last = self._last()
        return _is_step(last) and last.certificate_.model_digest == self._last_digest

    def _is_intact(self) -> bool:
        """Tell whether no step was changed or refitted behind the pipeline's back."""
        return self._digest() == self.certificate_.model_digest

    # Fitting

    def _fit_call(self) -> FitCall:
        assert self._call is not None
        return FitCall(**self._call)

    def _fit_by(self, method: str, X: Any, y: Any, params: dict[str, Any]) -> Any:
        """Fit by one of scikit-learn's three methods, and return its output."""
        rewritten = without_generators(self._call["rewritten"]) if self._call else {}
        outputs: list[Any] = []
        self._fit_afresh(X, y, method, rewritten, outputs, **params)
        return outputs[0]

    def _learn(
        self,
        X: Any,
        y: Any,
        method: str,
        rewritten: Rewritten,
        outputs: list[Any],
        /,
        **params: Any,
    ) -> Guarantee:
        call, self._rows = FitCall.of(self, X, y, params, rewritten)
        fitted = call.run(self, self._rows, method)
        outputs.append(fitted.output)
        self._call, self._drafts = fitted.call._asdict(), links(fitted.model)
        head, last = self._split()
        if isinstance(last, BaseUnlearner):
            last._is_step = last._keeps_rows() or isinstance(last._rows, Tally)
        self._stage(head, last)
        if self._delegates() and not last._keeps_rows():
            self._rows, self._call = Tally(self._rows.n_total), None
        elif self._delegates():
            self._cache = self._prepare(head, last)
        return self._guarantee()

    def _prepare(self, head: stock.Pipeline, last: Any) -> Routes:
        return prepare(head, last, self._rows, self._fit_call())

    # A request

    def _draft_without(
        self, request: Request, request_id: Any, features: Any = None, **extra: Any
    ) -> Pipeline:
        """Check the steps, and rebuild the cache, while the rows are still there."""
        before = shallow_copy(self)
        if not self._is_intact():
            if not self._keeps_rows():
                raise ValueError(_CHANGED)
            before._cache = None
        elif self._cache is None and self._keeps_rows() and self._delegates():
            head, last = self._split()
            last = shallow_copy(last)
            before._cache = self._prepare(head, last)
            before._stage(head, last)
        # `ticket` goes on to `_forget`, for the last step's own certificate.
        return BaseUnlearner._draft_without(
            before, request, request_id, ticket=request_id
        )

    def _forget(self, request: Request, ticket: Any = None) -> Guarantee:
        self._leaving = request.positions
        is_private = self.certificate_.protects_retained
        if not self._keeps_rows():
            head, last = self._split()
            self._stage(head, last._draft_without(request, ticket))
        elif not self._delegates():
            self._refit_all_steps()
        else:
            try:
                self._update_steps(request, ticket)
            except MustRefit:
                self._refit_earlier_steps(request, ticket)
                is_private = False  # what their earlier fit spent is not counted
        guarantee = self._guarantee()
        if guarantee.protects_retained and not is_private:
            guarantee = replace(guarantee, protects_retained=False)
        warn_of(
            (entry for entry in guarantee.not_covered if entry.startswith("The step")),
            "Use private or stateless steps, or give the last step keep_data=True.",
        )
        return guarantee

    def _update_steps(self, request: Request, ticket: Any) -> None:
        if self._cache is None or self._cache.plan is None:
            raise MustRefit
        assert request.positions is not None
        head, last = self._split()
        plan, head, rescaling = self._cache.plan.without(
            head, request.positions, self._rows, _width(last)
        )
        extra = {} if rescaling is None else {"rescaling": rescaling}
        try:
            last = last._draft_without(request, ticket, **extra)
        except Unsure:  # its features were made by a scaler that saw deleted rows
            with self._fit_call().settings():
                plan, features = Plan.build(head, self._rows)
            last = last._draft_without(request, ticket, features)
        self._stage(head, last)
        self._cache = Routes(self._cache.by_step, plan)

    def _refit_earlier_steps(self, request: Request, ticket: Any) -> None:
        fitted = self._fit_call().run_earlier(self, self._rows)
        head = as_chain(list(named_chain(fitted.model))[:-1])
        self._call = fitted.call._asdict()
        last = self._last()._draft_without(request, ticket, fitted.output)
        routes = self._prepare(head, last)
        # Scalers must end as they would have without a refit, to the last digit.
        if routes.plan and (rounded := routes.plan.rounded(head, self._rows)):
            with self._fit_call().settings():
                plan, features = Plan.build(head := rounded, self._rows)
            last = self._last()._draft_without(request, ticket, features)
            routes = Routes(routes.by_step, plan)
        self._stage(head, last)
        self._cache = routes

    def _refit_all_steps(self) -> None:
        fitted = self._fit_call().run(self, self._rows, "fit")
        self._call, self._drafts = fitted.call._asdict(), links(fitted.model)
        self._last_digest = self._cache = None

    def _guarantee(self) -> Guarantee:
        head, last = self._split()
        steps, delegates = list(walk(head)), self._delegates()
        own = last.certificate_._guarantee() if delegates else _RETRAINED
        if not delegates and not is_placeholder(last):
            steps.append((last_name(self), last))
        whole = extend(own, steps, are_updated=self._keeps_rows())
        trusted = []
        if self._call and (names := list(self._call["constants"])):
            trusted += [f"The fit parameters {names} hold nothing of the deleted rows."]
        if has_callbacks(self) or any(has_callbacks(step) for _, step in steps):
            trusted += ["The callbacks, which see the rows, keep nothing of them."]
        self._has_seed = delegates and (
            last.certificate_.seeded or has_seeded_step(whole, steps)
        )
        if trusted:
            return replace(whole, assumptions=(*whole.assumptions, *trusted))
        return whole

    # The rest of what the request path asks for

    def _recompute(self) -> None:
        if not self._is_intact():
            raise ValueError(_CHANGED)
        if not self._delegates():
            return
        head, last = self._split()
        last = shallow_copy(last)
        if self._keeps_rows() and (plan := self._prepare(head, last).plan):
            # A new plan has sums of the retained rows alone: set the scalers from it.
            if self._rows.n_retained < self._rows.n_total:
                head = plan.rounded(head, self._rows) or head
            with self._fit_call().settings():
                last._replace_features(Plan.build(head, self._rows)[1])
        # After a load, a step that is always refitted has no features, and no cache.
        if not self._keeps_rows() or "X" in last._rows:
            self._stage(head, last._draft_purge())

    def _erase(self) -> None:
        super()._erase()
        if self._cache is not None and self._cache.plan and self._leaving is not None:
            self._cache.plan.erase(self._leaving)
        if self._drafts is not None:
            for step, draft in zip(links(self), self._drafts, strict=True):
                if not is_placeholder(step):
                    step.__dict__ = draft.__dict__
            if _is_step(self._drafts[-1]):
                self._drafts[-1]._erase()
            _forget_own_fits(self)
        self._drafts = self._leaving = None

    def _digest(self) -> str:
        steps = [link for step in self._drafts or links(self) for link in chain(step)]
        known = {}
        if self._last_digest and self._delegates():
            known[id(steps[-1])] = self._last_digest
        return model_digest(steps, known)

    def _is_seeded(self) -> bool:
        return self._has_seed

    def _snapshot(self, params: dict[str, Any]) -> dict[str, Any]:
        return {}  # the steps are fitted in place, and `_is_intact` watches them

    def _export(self) -> stock.Pipeline:
        if not self._keeps_rows():
            return export(self, None)
        with self._fit_call().settings():
            return export(self, self._rows.retained("X"))


def _width(last: Any) -> int:
    return getattr(last, "n_features_in_", 0)


def _is_step(step: Any) -> bool:
    """Tell whether this is an unlearner that takes its requests from a pipeline."""
    return isinstance(step, BaseUnlearner) and step._is_step


def _forget_own_fits(pipeline: Any) -> None:
    """Drop the rows of nested pipelines that were once fitted on their own."""
    for _, step in pipeline.steps:
        if isinstance(step, Pipeline) and "history_" in vars(step):
            kept = {*step.get_params(deep=False), *SETTINGS}
            step.__dict__ = {k: v for k, v in vars(step).items() if k in kept}
        if isinstance(step, stock.Pipeline):
            _forget_own_fits(step)


def make_pipeline(
    *steps: Any,
    memory: None = None,
    transform_input: list[str] | None = None,
    verbose: bool = False,
) -> Pipeline:
    """Build a :class:`Pipeline`, with each step named after its class.

    Parameters
    ----------
    *steps : estimators
        The steps, in order.
    memory : None, default=None
        Anything else is refused in ``fit``.
    transform_input : list of str, default=None
        As in scikit-learn.
    verbose : bool, default=False
        As in scikit-learn.

    Returns
    -------
    Pipeline

    Examples
    --------
    >>> from sklearn.linear_model import Lasso
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skunlearn.pipeline import make_pipeline
    >>> list(make_pipeline(StandardScaler(), Lasso()).named_steps)
    ['standardscaler', 'lasso']
    """
    named = stock.make_pipeline(*steps).steps
    return Pipeline(
        named, memory=memory, transform_input=transform_input, verbose=verbose
    )
