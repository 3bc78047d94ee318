"""What an auditor can read from any fitted model."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

# A model may show its weights in several of these forms, so only the first counts.
_WEIGHT_NAMES = (("coef_", "intercept_"), ("coefs_", "intercepts_"), ("location_",))


def certificate_of(model: Any) -> Any:
    """Return the latest certificate of a model, a pipeline or a search, or None."""
    if hasattr(model, "certificate_"):
        return model.certificate_
    inner = _inner(model)
    return None if inner is None else certificate_of(inner)


def weights_of(model: Any) -> np.ndarray | None:
    """Return a model's weights as one vector, or None where it has none."""
    if hasattr(model, "to_module") and hasattr(model, "weights_"):
        return model.weights_
    for names in _WEIGHT_NAMES:
        if not hasattr(model, names[0]):
            continue
        parts: list[Any] = []
        for name in names:
            value = getattr(model, name, [])
            parts += value if isinstance(value, list) else [value]
        return np.concatenate([_dense(part).ravel() for part in parts], dtype=float)
    inner = _inner(model)
    return None if inner is None else weights_of(inner)


def outputs_of(model: Any, X: Any, like: Any = None) -> np.ndarray | None:
    """Return the finest numeric output that the model has, and ``like`` has too."""
    for method in ("decision_function", "predict_proba", "predict", "transform"):
        if hasattr(model, method) and (like is None or hasattr(like, method)):
            outputs = _dense(getattr(model, method)(X))
            if method == "predict" and is_classifier(model):
                outputs = outputs[..., None] == model.classes_
            return outputs.reshape(len(outputs), -1).astype(np.float64)
    return None


def losses_of(model: Any, X: Any, y: Any) -> np.ndarray:
    """Return each row's loss, by the finest measure that the model allows."""
    if not hasattr(model, "predict"):
        if hasattr(model, "location_"):
            return np.sum((_dense(X) - model.location_) ** 2, axis=1)
        raise TypeError(f"{type(model).__name__} has no predict method to attack.")

    y = np.asarray(y)
    if not is_classifier(model):
        errors = np.reshape(model.predict(X), y.shape) - y
        return np.sum(errors.reshape(len(y), -1) ** 2, axis=1)

    # A class that the model has lost matches no column, and gets the worst loss.
    is_label = y.reshape(-1, 1) == model.classes_
    if hasattr(model, "predict_proba"):
        likelihood = np.sum(model.predict_proba(X) * is_label, axis=1)
        return -np.log(np.maximum(likelihood, 1e-30))
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([-scores, scores])
        return -np.where(is_label, scores, scores.min()).max(axis=1)
    return (model.predict(X) != y.ravel()).astype(np.float64)


def _inner(model: Any) -> Any:
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    return getattr(model, "best_estimator_", getattr(model, "estimator_", None))


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
