"""Warnings that point at the caller's own line."""

from __future__ import annotations

import inspect
import warnings


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest frame outside this library, however deep the call."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("skunlearn."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
