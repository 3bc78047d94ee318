"""What kind of thing one part of a nest is.

The tests look at the class, since wrappers such as FrozenEstimator forward attributes.
"""

from __future__ import annotations

from typing import Any


def is_estimator(value: Any) -> bool:
    return hasattr(type(value), "get_params")


def is_unlearner(value: Any) -> bool:
    """Tell whether this is an estimator on skunlearn's request path."""
    return hasattr(type(value), "__unlearning_tags__")


def is_certified(value: Any) -> bool:
    """Tell whether this is such an estimator that is fitted, and is not an export."""
    return is_unlearner(value) and hasattr(value, "certificate_")


def is_fitted(value: Any) -> bool:
    """Tell whether this is an estimator that has learned attributes of its own."""
    names = vars(value) if is_estimator(value) else ()
    return any(k.endswith("_") and k[:2] != "__" for k in names) or is_certified(value)


def is_placeholder(step: Any) -> bool:
    """Tell whether this is "drop", "passthrough" or None."""
    return step is None or isinstance(step, str)


def is_sampler(value: Any) -> bool:
    """Tell whether this only changes the training rows, as imbalanced-learn's do."""
    kind = type(value)
    return hasattr(kind, "fit_resample") and not (
        hasattr(kind, "predict") or hasattr(kind, "transform")
    )


def is_search(value: Any) -> bool:
    return is_estimator(value) and {"refit", "return_train_score"} <= vars(value).keys()


def chosen(model: Any) -> Any:
    """Return the estimator that a fitted search predicts with, or else the model."""
    while is_search(model) and "best_estimator_" in vars(model):
        model = model.best_estimator_
    return model


def library_of(value: Any) -> str:
    """Name the package that defines an object's class."""
    return type(value).__module__.partition(".")[0]


def describe(name: str, part: Any) -> str:
    return f"{name!r} ({type(part).__name__})"
