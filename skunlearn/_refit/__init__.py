"""Fitting any estimator again on fewer rows, for the wrappers and the pipeline."""

from ._call import FitCall, check_can_clone, splits_following
from ._categories import categories_for
from ._leftovers import parts_with_rows
from ._survivors import Survivors, caches

__all__ = [
    "FitCall",
    "Survivors",
    "caches",
    "categories_for",
    "check_can_clone",
    "parts_with_rows",
    "splits_following",
]
