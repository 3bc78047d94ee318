"""Copies of an estimator's state. A commit rebinds ``__dict__``, and never edits it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def shallow_copy(estimator: Any) -> Any:
    """Copy an object's attributes by reference, without saving and loading it."""
    draft = object.__new__(type(estimator))
    draft.__dict__ = vars(estimator).copy()
    return draft


def same_state(estimator: Any) -> Any:
    """Return a twin that keeps the estimator's present state when a commit comes."""
    twin = object.__new__(type(estimator))
    twin.__dict__ = vars(estimator)
    return twin


def on_one_state(method: Method) -> Method:
    """Make a method that predicts see the old model or the new, and never a mix."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(same_state(self), *args, **kwargs)

    return cast(Method, wrapper)
