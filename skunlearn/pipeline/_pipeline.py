"""A scikit-learn pipeline in which every step forgets."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import pipeline as stock
from sklearn.utils.metaestimators import available_if

from .._compat import SETTINGS, _fit_context
from .._digest import chain, model_digest
from .._rows import Request, Tally
from ..base import BaseUnlearner, Guarantee, shallow_copy
from ._coverage import extend, guarantee_of, has_seeded_step, warn_of
from ._export import export
from ._fitting import FitCall, with_sample_ids
from ._plan import Blocked, MustRefit, Plan
from ._route import explanation, route
from ._steps import Handling, handling
from ._tree import as_chain, is_placeholder, named_chain, walk

_RETRAINED = Guarantee(kind="exact", mechanism="refitting every step")
_CHANGED = (
    "A step was changed or refitted after the pipeline's fit, so its certificate no "
    "longer applies. Fit the pipeline again."
)


class _Cache(NamedTuple):
    routes: dict[str, Handling]
    #: None where every request refits the earlier steps.
    plan: Plan | None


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
    # Until the commit, which moves their state into the caller's own step objects.
    _drafts: list[Any] | None = None
    _leaving: Any = None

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
        return self._fit_afresh(X, y, "fit", [], **params)

    @available_if(_last_has("fit_transform"))
    @_fit_context(prefer_skip_nested_validation=False)
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit as :meth:`fit` does, and return the transformed rows."""
        self._fit_afresh(X, y, "fit_transform", result := [], **params)
        return result[0]

    @available_if(_last_has("fit_predict"))
    @_fit_context(prefer_skip_nested_validation=False)
    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit as :meth:`fit` does, and return the last step's predictions."""
        self._fit_afresh(X, y, "fit_predict", result := [], **params)
        return result[0]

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
            treatment = Handling("fixed", self.certificate_.mechanism)
            routes = {name: handling(step) for name, step in walk(head)}
            if not self._keeps_rows():
                left = Handling("fixed", "NOT COVERED: it was fitted without privacy")
                kept = ("fixed", "frozen", "private")
                routes = {k: r if r.kind in kept else left for k, r in routes.items()}
            elif not self._delegates():
                treatment = Handling("refit", "it cannot unlearn")
                routes = dict.fromkeys(
                    routes, Handling("follows", "it goes with the last step")
                )
            else:
                routes = (self._cache or self._prepare(head, shallow_copy(last))).routes
            return explanation(head, routes, list(named_chain(self))[-1], treatment)

    def get_metadata_routing(self) -> Any:
        """Return the routing of scikit-learn's pipeline, which also takes ``sample_ids``.

        Returns
        -------
        MetadataRouter
        """
        return with_sample_ids(super().get_metadata_routing())

    def _split(self) -> tuple[stock.Pipeline, Any]:
        """Return the steps before the last as one flat container, and the last."""
        names, steps = zip(*named_chain(self), strict=True)
        named = list(zip(names, self._drafts or steps, strict=True))
        return as_chain(named[:-1]), named[-1][1]

    def _join(self, head: stock.Pipeline, last: Any) -> None:
        self._drafts = [*chain(head), last]
        self._last_digest = last.certificate_.model_digest if _is_step(last) else None

    def _delegates(self) -> bool:
        """Tell whether the last step is still the unlearner that holds these rows."""
        last = self._split()[1]
        return _is_step(last) and last.certificate_.model_digest == self._last_digest

    def _is_intact(self) -> bool:
        """Tell whether no step was changed or refitted behind the pipeline's back."""
        return self._digest() == self.certificate_.model_digest

    def _learn(
        self, X: Any, y: Any, method: str, result: list, **params: Any
    ) -> Guarantee:
        call, self._rows = FitCall.of(self, X, y, params)
        self._call = call._asdict()
        fitted, output = call.run(self, self._rows, method)
        result.append(output)
        self._drafts = chain(fitted)
        head, last = self._split()
        if isinstance(last, BaseUnlearner):
            last._is_step = last._keeps_rows() or isinstance(last._rows, Tally)
        self._join(head, last)
        if self._delegates() and not last._keeps_rows():
            self._rows = Tally(self._rows.n_total)
            self._call = None
        elif self._delegates():
            self._cache = self._prepare(head, last)
        return self._guarantee()

    def _prepare(self, head: stock.Pipeline, last: Any) -> _Cache:
        """Build the fast path, and give ``last`` its features if a save left them out."""
        routes = route(head, last, weighted=bool(FitCall(**self._call).earlier))
        kinds = {found.kind for found in routes.values()}
        if "refit" in kinds:
            return _Cache(routes, None)
        try:
            with FitCall(**self._call).settings():
                plan, features = Plan.build(head, self._rows)
        except Blocked as blocked:
            name, reason = blocked.args
            return _Cache(routes | {name: Handling("refit", reason)}, None)
        if "X" not in last._rows:
            last._replace_features(features)
        return _Cache(routes, plan)

    def _draft_without(
        self, request: Request, request_id: Any, features: Any = None, **extra: Any
    ) -> Pipeline:
        """Look at the steps as they are, before the rows leave."""
        before, is_intact = shallow_copy(self), self._is_intact()
        if not is_intact and not self._keeps_rows():
            raise ValueError(_CHANGED)
        if not is_intact:
            before._cache = None
        elif self._cache is None and self._keeps_rows() and self._delegates():
            head, last = self._split()
            before._cache = self._prepare(head, last := shallow_copy(last))
            before._join(head, last)
        return BaseUnlearner._draft_without(
            before, request, request_id, ticket=request_id
        )

    def _forget(self, request: Request, ticket: Any = None) -> Guarantee:
        head, last = self._split()
        self._leaving = request.positions
        if not self._keeps_rows():
            self._join(head, last._draft_without(request, ticket))
        elif not self._delegates():
            self._drafts = chain(FitCall(**self._call).run(self, self._rows, "fit")[0])
            self._last_digest = None
        else:
            try:
                self._update_steps(head, last, request, ticket)
            except MustRefit:
                self._refit_earlier_steps(last, request, ticket)
        guarantee = self._guarantee()
        warn_of(
            (entry for entry in guarantee.not_covered if entry.startswith("The step")),
            "Use private or stateless steps, or give the last step keep_data=True.",
        )
        return guarantee

    def _update_steps(
        self, head: Any, last: Any, request: Request, ticket: Any
    ) -> None:
        if self._cache is None or self._cache.plan is None:
            raise MustRefit
        plan, head, rescaling = self._cache.plan.without(
            head,
            request.positions,
            self._rows.n_retained,
            getattr(last, "n_features_in_", 0),
        )
        extra = {} if rescaling is None else {"rescaling": rescaling}
        self._join(head, last._draft_without(request, ticket, **extra))
        self._cache = _Cache(self._cache.routes, plan)

    def _refit_earlier_steps(self, last: Any, request: Request, ticket: Any) -> None:
        fitted, features = FitCall(**self._call).run_earlier(self, self._rows)
        self._drafts = [*chain(fitted)[:-1], last]
        head, last = self._split()[0], last._draft_without(request, ticket, features)
        self._join(head, last)
        self._cache = self._prepare(head, last)

    def _guarantee(self) -> Guarantee:
        head, last = self._split()
        own = guarantee_of(last.certificate_) if self._delegates() else _RETRAINED
        steps = list(walk(head))
        if not self._delegates() and not is_placeholder(last):
            steps.append(list(named_chain(self))[-1])
        whole = extend(own, steps, are_updated=self._keeps_rows())
        if self._call and (names := list(self._call["constants"])):
            trusted = f"The fit parameters {names} hold nothing of the deleted rows."
            whole = replace(whole, assumptions=(*whole.assumptions, trusted))
        self._has_seed = self._delegates() and (
            last.certificate_.seeded or has_seeded_step(whole, steps)
        )
        return whole

    def _recompute(self) -> None:
        if not self._is_intact():
            raise ValueError(_CHANGED)
        if not self._delegates():
            return
        head, last = self._split()
        last = shallow_copy(last)
        if self._keeps_rows() and (plan := self._prepare(head, last).plan):
            # A plan that is new holds sums of the retained rows alone.
            nobody, n_features = (
                np.empty(0, dtype=np.int64),
                getattr(last, "n_features_in_", 0),
            )
            with suppress(MustRefit):
                head = plan.without(head, nobody, self._rows.n_retained, n_features)[1]
            with FitCall(**self._call).settings():
                last._replace_features(Plan.build(head, self._rows)[1])
        # After a load, a step that is always refitted has no features, and no cache.
        if not self._keeps_rows() or "X" in last._rows:
            self._join(head, last._draft_purge())

    def _erase(self) -> None:
        super()._erase()
        if self._cache is not None and self._cache.plan and self._leaving is not None:
            self._cache.plan.erase(self._leaving)
        if self._drafts is not None:
            for step, draft in zip(chain(self), self._drafts, strict=True):
                if not is_placeholder(step):
                    step.__dict__ = draft.__dict__
            if _is_step(self._drafts[-1]):
                self._drafts[-1]._erase()
            _forget_own_fits(self)
        self._drafts = self._leaving = None

    def _digest(self) -> str:
        steps = self._drafts or chain(self)
        known = {id(steps[-1]): self._last_digest} if self._delegates() else {}
        return model_digest(steps, known)  # type: ignore[arg-type]

    def _is_seeded(self) -> bool:
        return self._has_seed

    def _snapshot(self, params: dict[str, Any]) -> dict[str, Any]:
        return {}  # the steps are fitted in place, and `_is_intact` watches them

    def _export(self) -> stock.Pipeline:
        return export(self, self._rows.retained("X") if self._keeps_rows() else None)


def _is_step(step: Any) -> bool:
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
