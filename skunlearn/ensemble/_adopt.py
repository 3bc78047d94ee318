"""Taking in a model that was trained without skunlearn."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._nested import is_certified, is_estimator, settings
from .._refit import check_can_clone
from .._rows import first_few
from ..base import Guarantee, Outcome
from ..base._transaction import Transaction
from ..exceptions import warn_caller
from ._retrain import RetrainUnlearner

_ADOPTED = Guarantee(
    kind="none",
    mechanism="adopted as it was trained elsewhere",
    epsilon=math.inf,
    not_covered=(
        "The whole model, which may have been trained on people who are not among its "
        "rows. The first change refits it.",
    ),
)


def adopt(
    trained: Any, X: Any, y: Any = None, *, sample_ids: Any = None, **params: Any
) -> RetrainUnlearner:
    """Make a model that is trained already able to forget, without fitting it now.

    The result predicts exactly as ``trained`` does until its first change, which
    refits it on the rows that are then present. Nobody can check what ``trained`` has
    seen, so until then the certificate has ``kind="none"``. For the same reason
    ``unlearn(ids=..., errors="ignore")`` refits it even if it holds none of those ids.

    Parameters
    ----------
    trained : estimator
        Any fitted scikit-learn estimator, pipeline or search. It is copied.
    X : array-like, sparse matrix, frame or list of n_samples rows
        The rows to refit on: the training rows, less any that you have since deleted.
    y : array-like of n_samples rows, default=None
        Their targets.
    sample_ids : array-like of shape (n_samples,), default=None
        Strings, integers or UUIDs, for ``unlearn(ids=...)``. Rows may share one.
    **params : dict
        What else its ``fit`` was given, such as ``sample_weight``.

    Returns
    -------
    RetrainUnlearner
        A fitted model, whose ``estimator_`` is the copy of ``trained``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Lasso
    >>> from skunlearn import adopt
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = adopt(Lasso().fit(X, y), X, y, sample_ids=range(len(y)))
    >>> model.certificate_.kind
    'none'
    >>> model.unlearn(ids=17).certificate_.kind
    'exact'
    """
    _check_trained(trained)
    model = RetrainUnlearner(clone(trained))
    transaction = Transaction(model)
    transaction.begin_fit(X, y, sample_ids, params)
    # A mistake here would otherwise show only when someone asks to be erased.
    _check_rows_suit(trained, X, y)
    draft = transaction.draft
    # With no categories, it is given each frame as it comes, as it was before.
    draft.estimator_, draft._categories = copy.deepcopy(trained), []
    transaction.end_fit(Outcome(_ADOPTED))
    transaction.commit()
    return model


def _check_trained(trained: Any) -> None:
    if not (is_estimator(trained) and hasattr(trained, "fit")):
        raise TypeError(
            "adopt needs a scikit-learn estimator, with fit and get_params, so that it "
            f"can be fitted again. Got {trained!r:.60}."
        )
    if is_certified(trained):
        raise ValueError(
            f"This {type(trained).__name__} can forget already: use it as it is."
        )
    check_is_fitted(
        trained,
        msg="This %(name)s is not fitted. Fit it inside a RetrainUnlearner instead.",
    )
    check_can_clone(trained)
    if any(isinstance(it.value, FrozenEstimator) for it in settings(trained)):
        warn_caller(
            "A FrozenEstimator is never refitted, so it will forget nobody. If it was "
            "trained on people who may ask to be erased, adopt a model without it."
        )


def _check_rows_suit(trained: Any, X: Any, y: Any) -> None:
    if y is None and (is_classifier(trained) or is_regressor(trained)):
        raise ValueError(f"{type(trained).__name__} cannot be refitted without y.")
    if hasattr(trained, "n_features_in_"):
        validate_data(trained, X, skip_check_array=True, reset=False)
    known = getattr(trained, "classes_", None)
    if is_classifier(trained) and isinstance(known, np.ndarray) and np.ndim(y) == 1:
        labels, classes = dict.fromkeys(np.asarray(y).tolist()), set(known.tolist())
        if new := [label for label in labels if label not in classes]:
            warn_caller(
                f"y has labels that the model was not trained on: {first_few(new)}. It "
                f"predicts {first_few(known)} now, and will predict y's after a refit."
            )
