"""Requests to stock scikit-learn pipelines and searches."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._digest import model_digest
from ..base import BaseUnlearner
from ..certificate import Certificate
from ._coverage import extend, has_seeded_step, warn_of
from ._tree import as_chain, walk


def unlearn(
    model: Any,
    idx: Any = None,
    *,
    ids: Any = None,
    errors: str = "raise",
    request_id: str | int | None = None,
) -> Certificate:
    """Delete rows from the unlearning estimator inside a pipeline or a search.

    Only that estimator forgets. Earlier steps that learned from the rows, and a
    search's choice of parameters, are named in the certificate's ``not_covered``,
    with a :class:`PartialUnlearningWarning`. To cover every step, use
    :class:`skunlearn.pipeline.Pipeline`.

    Parameters
    ----------
    model : estimator
        A fitted skunlearn estimator, or a ``Pipeline``, ``GridSearchCV`` or
        ``RandomizedSearchCV`` around one, nested to any depth. It is updated in place.
    idx : int, sequence of int or boolean mask, default=None
        Positions in the data given to ``fit``. They are never renumbered.
    ids : str, int or a sequence of them, default=None
        Values of ``sample_ids``. Give exactly one of ``idx`` and ``ids``.
    errors : {"raise", "ignore"}, default="raise"
        What to do about unknown ids and rows that are already deleted.
    request_id : str or int, default=None
        Your reference for the request.

    Returns
    -------
    Certificate
        For the whole ``model``. After an empty request it is the latest one.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import PolynomialFeatures
    >>> from skunlearn import CoreSwapRidge, unlearn
    >>> model = make_pipeline(PolynomialFeatures(), CoreSwapRidge())
    >>> certificate = unlearn(model.fit(*load_diabetes(return_X_y=True)), [3, 17])
    >>> certificate.not_covered, certificate.matches(model)
    ((), True)
    """
    inner, steps, outside = _unwrap(model)
    with inner._lock():
        draft = inner._draft_request(idx, ids, errors, request_id)
        own = (inner if draft is None else draft).certificate_
        whole = extend(own._guarantee(), steps, are_updated=False)
        whole = replace(
            whole,
            not_covered=tuple(dict.fromkeys([*whole.not_covered, *outside])),
            protects_retained=whole.protects_retained and not outside,
        )
        if draft is not None:
            # Its history is the record that lasts, so it must not claim more.
            draft._amend(
                not_covered=whole.not_covered, protects_retained=whole.protects_retained
            )
            inner._commit(draft)
        terms = vars(own) | vars(whole)
        terms["model_digest"] = model_digest(model)
    if draft is not None:
        warn_of(
            (entry for entry in whole.not_covered if entry not in own.not_covered),
            "skunlearn.pipeline.Pipeline covers every step, even a search.",
        )
    terms["seeded"] = own.seeded or has_seeded_step(whole, steps)
    return Certificate(**terms)


def _unwrap(model: Any) -> tuple[BaseUnlearner, list[tuple[str, Any]], list[str]]:
    """Return the estimator that forgets, the steps before it, and what else is left."""
    steps: list[tuple[str, Any]] = []
    outside, prefix = [], ""
    while not isinstance(model, BaseUnlearner) or _is_only_a_container(model):
        name = type(model).__name__
        if isinstance(model, Pipeline):
            head = as_chain(model.steps[:-1])
            if any(hasattr(step, "fit_resample") for _, step in walk(head)):
                raise ValueError(
                    "This pipeline resamples its rows, so the last step's are not the "
                    "ones given to fit. Wrap it in RetrainUnlearner."
                )
            steps += walk(head, prefix)
            if model.memory is not None:
                outside.append(f"The cache on disk of the {name}.")
            prefix += f"{model.steps[-1][0]}__"
            model = model.steps[-1][1]
        elif _is_search(model):
            check_is_fitted(model)
            if not hasattr(model, "best_estimator_"):
                raise ValueError(f"This {name} has refit=False, so it holds no model.")
            outside.append(f"The choice of parameters of the {name}, and its scores.")
            if _holds_a_fit(model.get_params(deep=False)):
                outside.append(f"An estimator that was fitted before the {name} was.")
            model = model.best_estimator_
        else:
            raise TypeError(
                f"{name} cannot unlearn. End the pipeline with a skunlearn estimator, "
                "or use skunlearn.pipeline.Pipeline or RetrainUnlearner, which refit."
            )
    return model, steps, outside


def _is_search(model: Any) -> bool:
    has_its_parameters = all(
        hasattr(model, name) for name in ("refit", "return_train_score")
    )
    return has_its_parameters and not isinstance(model, FrozenEstimator)


def _holds_a_fit(value: Any) -> bool:
    """Tell whether an estimator in this parameter of a search has been fitted."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_holds_a_fit, value))
    if not isinstance(value, BaseEstimator) or isinstance(value, FrozenEstimator):
        return False
    is_fitted = any(name.endswith("_") for name in vars(value))
    return is_fitted or _holds_a_fit(value.get_params(deep=False))


def _is_only_a_container(model: BaseUnlearner) -> bool:
    """Tell whether this is a slice of a pipeline, or one that was never fitted."""
    return isinstance(model, Pipeline) and "history_" not in vars(model)
