"""Fixed splits, which name rows by position, and must follow them as others leave."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit

from .._state import shallow_copy


def _is_indices(value: Any) -> bool:
    if not (isinstance(value, list | tuple | range) or hasattr(value, "shape")):
        return False
    if not len(value) or hasattr(value, "shape"):
        return np.ndim(value) == 1
    return all(isinstance(entry, int | np.integer | np.bool_) for entry in value)


def _is_list_of_folds(value: Any) -> bool:
    def is_fold(fold: Any) -> bool:
        is_pair = isinstance(fold, list | tuple | np.ndarray) and len(fold) == 2
        return is_pair and all(map(_is_indices, fold))

    is_list = isinstance(value, list | tuple | np.ndarray) and len(value) > 0
    return is_list and all(map(is_fold, value))


def is_fixed_split(key: str, value: Any) -> bool:
    if isinstance(value, PredefinedSplit):
        return True
    # check_cv wraps a list in an object that has it as an attribute.
    folds = getattr(value, "cv", None) if hasattr(value, "get_n_splits") else value
    return key.rpartition("__")[2] == "cv" and _is_list_of_folds(folds)


def following(split: Any, positions: np.ndarray, n_rows: int) -> Any:
    """Return a fixed split of the first rows as a split of those at some positions.

    A row that came later is in no fold, and so is always trained on.
    """
    old = positions[positions < n_rows]
    later = np.arange(len(old), len(positions))
    if len(old) == n_rows and not len(later):
        return split
    if isinstance(split, PredefinedSplit):
        if len(split.test_fold) != n_rows:  # it splits some other rows
            return split
        moved = shallow_copy(split)
        PredefinedSplit.__init__(
            moved, np.r_[split.test_fold[old], np.full(len(later), -1)]
        )
        return _with_a_fold(moved, moved.get_n_splits())
    places = np.full(n_rows, -1)
    places[old] = np.arange(len(old))
    folds = []
    for fold in getattr(split, "cv", split):
        train, test = (
            places[np.asarray(side)] if len(side) else places[:0] for side in fold
        )
        train, test = np.r_[train[train >= 0], later], test[test >= 0]
        folds += [(train, test)] * bool(len(train) and len(test))
    return _with_a_fold(folds, len(folds))


def _with_a_fold(split: Any, n_folds: int) -> Any:
    if not n_folds:
        raise ValueError(
            "No fold of the fixed split (cv) has rows both to train on and to test on."
        )
    return split
