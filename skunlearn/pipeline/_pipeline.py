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

from .._compat import SETTINGS, _fit_context
from .._digest import DIGEST_VERSION, model_digest
from .._nested import (
    RecodedPipeline,
    as_chain,
    as_stock,
    chosen,
    is_placeholder,
    last_name,
    links,
    map_leaves,
    named_chain,
    recoded,
    walk,
    with_links,
)
from .._nested._recoder import as_in_stock
from .._refit import FitCall, Survivors, categories_for, parts_with_rows
from .._refit._rewritten import Rewritten, without_generators
from .._rows import Request, Tally
from .._solvers.grid import Unsure
from .._state import same_state, shallow_copy
from ..base import BaseUnlearner, Guarantee
from ..exceptions import warn_of_partial
from . import _explain
from ._coverage import extend, is_seeded, paid_for, splits_an_id
from ._fitting import Fitted, Fitter, with_sample_ids
from ._plan import MustRefit, Plan
from ._route import Routes, prepare

_RETRAINED = Guarantee(kind="exact", mechanism="refitting every step")
_CHANGED = (
    "A step was changed or refitted after the pipeline's fit, so its certificate no "
    "longer applies. Fit the pipeline again."
)
_CATEGORIES = "The lists of categories, which were read from these rows."


class Pipeline(BaseUnlearner, RecodedPipeline):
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
    # The fields of a Fitter, as plain data. None where no rows are kept.
    _call: dict[str, Any] | None = None
    # The digest of the last step, if it unlearns, as the pipeline left it.
    _last_digest: str | None
    # The fields of Survivors. They only grow, since what a fit left stays.
    _survivors: dict[str, Any] = Survivors()._asdict()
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

    @as_in_stock("fit_transform")
    @_fit_context(prefer_skip_nested_validation=False)
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit as :meth:`fit` does, and return the transformed rows."""
        return self._fit_by("fit_transform", X, y, params)

    @as_in_stock("fit_predict")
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

    def _view(self) -> Any:
        """Return a copy that no commit changes. It takes no lock, so it never waits."""
        while "history_" in vars(self):
            now = same_state(self)
            steps = [
                step if is_placeholder(step) else same_state(step)
                for step in now._drafts or links(now)
            ]
            if vars(now) is vars(self):  # no commit began meanwhile
                return with_links(now, iter(steps))
        return self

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

    # Fitting

    def _fit_call(self) -> Fitter:
        assert self._call is not None
        return Fitter.restore(self._call)

    def _fit_by(self, method: str, X: Any, y: Any, params: dict[str, Any]) -> Any:
        """Fit by one of scikit-learn's three methods, and return its output."""
        rewritten = without_generators(self._call["rewritten"]) if self._call else {}
        outputs: list[Any] = []
        self._fit_afresh(X, y, method, rewritten, outputs, params)
        return outputs[0]

    def _learn(
        self,
        X: Any,
        y: Any,
        method: str,
        rewritten: Rewritten,
        outputs: list[Any],
        params: dict[str, Any],
    ) -> Guarantee:
        fitter, self._rows = Fitter.of(self, X, y, params, rewritten)
        given = self._rows.retained("X") if hasattr(X, "__next__") else X
        self._survivors = Survivors.of_fit(self, "", fitter.call, given)._asdict()
        fitted = fitter.run(self, self._rows, method)
        outputs.append(fitted.output)
        self._call, self._drafts = fitted.fitter.saved(), links(fitted.model)
        head, last = self._split()
        if isinstance(last, BaseUnlearner):
            # The last step cannot renew parameters that the earlier steps transformed.
            can_follow = last._keeps_rows() and not self.transform_input
            last._is_step = can_follow or isinstance(last._rows, Tally)
        self._stage(head, last)
        keeps_rows = not self._delegates() or last._keeps_rows()
        self._note_survivors(with_seeds=keeps_rows)
        self._note_categories()
        if not keeps_rows:
            self._rows, self._call = Tally(self._rows.n_total), None
        elif self._delegates():
            self._cache = self._prepare(head, last)
        return self._guarantee()

    def _note_survivors(self, with_seeds: bool = True) -> None:
        """Look through the steps. A last step that unlearns answers for itself."""
        *steps, last = self._drafts or links(self)
        own = with_links(self, iter([*steps, None if self._delegates() else last]))
        found = Survivors.of(own, with_seeds=with_seeds)
        self._survivors = Survivors.restore(self._survivors).plus(found)._asdict()

    def _note_categories(self) -> None:
        steps = as_stock(with_links(self, iter(self._drafts or links(self))))
        with self._fit_call().settings():
            self._categories = categories_for(steps, self._rows, self._rows.positions())

    def _prepare(self, head: stock.Pipeline, last: Any) -> Routes:
        return prepare(head, last, self._rows, self._fit_call(), bool(self._categories))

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
        if self._call and self._call["call"]["copies"]:
            fitter = self._fit_call()
            self._call = fitter._replace(
                call=fitter.call.on(self._rows.positions())
            ).saved()
        if not self._keeps_rows():
            head, last = self._split()
            self._stage(head, last._draft_without(request, ticket))
        elif not self._delegates():
            self._refit_all_steps()
        else:
            try:
                if self._splits_a_paid_id(request):
                    raise MustRefit
                self._update_steps(request, ticket)
            except MustRefit:
                self._refit_earlier_steps(request, ticket)
                is_private = False  # what their earlier fit spent is not counted
        guarantee = self._guarantee()
        if guarantee.protects_retained and not is_private:
            guarantee = replace(guarantee, protects_retained=False)
        # The last step has warned of its own, if they call for it.
        own = self._last().certificate_.not_covered if self._delegates() else ()
        warn_of_partial(
            (entry for entry in guarantee.not_covered if entry not in own),
            "Use private or stateless steps, or give the last step keep_data=True."
            * (not self._keeps_rows()),
        )
        return guarantee

    def _splits_a_paid_id(self, request: Request) -> bool:
        """Tell whether a private step's budget for each id fails to cover a request."""
        if self.certificate_.unit != "id" or request.by_id:
            return False
        head, last = self._split()
        paid = paid_for(last.certificate_, list(walk(head)))
        return bool(paid) and splits_an_id(self._rows)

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
        fitted = self._fit_call().run_earlier(self, self._rows, self._release)
        head = as_chain(list(named_chain(fitted.model))[:-1])
        before = self._last()
        last = before._draft_without(request, ticket, fitted.output)
        self._stage(head, last)
        self._note_refit(fitted)
        routes = self._prepare(head, last)
        # Scalers must end as they would have without a refit, to the last digit.
        if routes.plan and (rounded := routes.plan.rounded(head, self._rows)):
            with self._fit_call().settings():
                plan, features = Plan.build(rounded, self._rows)
            self._stage(rounded, before._draft_without(request, ticket, features))
            routes = Routes(routes.by_step, plan)
        self._cache = routes

    def _refit_all_steps(self) -> None:
        fitted = self._fit_call().run(self, self._rows, "fit")
        self._drafts = links(fitted.model)
        self._last_digest = self._cache = None
        self._note_refit(fitted)

    def _note_refit(self, fitted: Fitted) -> None:
        self._call = fitted.fitter.saved()
        self._note_survivors()
        self._note_categories()

    def _guarantee(self) -> Guarantee:
        head, last = self._split()
        steps, delegates = list(walk(head)), self._delegates()
        own = last.certificate_._guarantee() if delegates else _RETRAINED
        if not delegates and not is_placeholder(last):
            steps.append((last_name(self), last))
        paid, survivors = paid_for(own, steps), Survivors.restore(self._survivors)
        if self._categories and not self._keeps_rows():
            survivors = survivors.plus(Survivors(not_covered=(_CATEGORIES,)))
        self._has_seed = delegates and (last._is_seeded() or is_seeded(paid))
        whole = extend(own, steps, paid, survivors, are_updated=self._keeps_rows())
        if self._categories and whole.protects_retained:
            return replace(whole, protects_retained=False)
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

    def _predictive_state(self) -> Any:
        steps = as_chain([("", step) for step in self._drafts or links(self)])
        return recoded(steps, self._categories)

    def _digest(self) -> str:
        last, known = self._last(), {}
        if self._delegates() and last.certificate_.digest_version == DIGEST_VERSION:
            known[id(last)] = last.certificate_.model_digest
        return model_digest(self, known)

    def _possible_swap(self) -> Guarantee | None:
        return self._last()._as_fitted()._possible_swap() if self._delegates() else None

    def _is_seeded(self) -> bool:
        return self._has_seed

    def _snapshot(self, params: dict[str, Any]) -> dict[str, Any]:
        return {}  # the steps are fitted in place, and `_is_intact` watches them

    def _export(self) -> stock.Pipeline:
        return recoded(_without_searches(self), self._categories)

    def _template(self) -> Any:
        return recoded(as_stock(self), self._categories)

    def _check_export(self, exported: Any) -> None:
        if not self._keeps_rows():
            parts = list(parts_with_rows(exported, None))
        else:
            with self._fit_call().settings():
                parts = list(parts_with_rows(exported, self._rows.retained("X")))
        if parts:
            raise ValueError(
                f"The step {parts[0]} needs training rows to work, so this pipeline "
                "cannot be exported without them."
            )

    def _migrate(self, saved_format: int) -> None:
        if (old := self._call) is None:
            return self._note_survivors(with_seeds=False)
        per_row = {name: f"parameter {name}" for name in old["per_row"]}
        call = FitCall.of_format_1(per_row, old["constants"], old["config"], self._rows)
        self._call = Fitter(call, old["earlier"], old["rewritten"]).saved()
        X = self._rows.retained("X")
        self._survivors = Survivors.of_fit(self, "", call, X)._asdict()
        self._note_survivors()
        self._note_categories()


def _without_searches(pipeline: Any) -> stock.Pipeline:
    """Return stock containers, in which each search is its best estimator."""

    def best(step: Any) -> Any:
        step = chosen(step)
        return _without_searches(step) if type(step) is stock.Pipeline else step

    return map_leaves(as_stock(pipeline), best)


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
