"""The call that fitted an estimator, kept to be made again on fewer rows."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.utils import get_tags

from .._compat import _num_samples, alias_of
from .._nested import is_unlearner, overridden, settings
from .._rows import RowStore, is_per_row
from ._categories import like_X, warn_of_frozen_codes
from ._copies import Copies, find_copies, keep_copies_of, own_copy
from ._splits import following, is_fixed_split

IDS = "sample_ids"
_COLUMN = "parameter "
_VALIDATION = re.compile("(?i)(^|_)(val|valid|validation|eval|test|holdout)(_|$)")
_CONFIG = ("enable_metadata_routing", "transform_output")


class FitCall(NamedTuple):
    """The fit parameters and settings. Those with an entry for each row are in Rows."""

    #: The column of each such parameter.
    per_row: dict[str, str]
    constants: dict[str, Any]
    copies: Copies
    #: The constants whose copies of training rows cannot be told apart.
    unclear: list[str]
    config: dict[str, Any]
    #: The number of rows that it was made with, to which a fixed split refers.
    n_rows: int

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, params: dict[str, Any]) -> FitCall:
        """Sort the parameters of a fit, and copy those that are not per row."""
        _check_not_pairwise(model)
        if X is None:
            raise ValueError("X is None, but a model that forgets needs rows to keep.")
        warn_of_frozen_codes(model, X)
        # A validation set may happen to be as long as X.
        per_row = {
            name: _COLUMN + name
            for name, value in params.items()
            if is_per_row(value, X) and not _VALIDATION.search(name.rpartition("__")[2])
        }
        constants = {k: own_copy(v) for k, v in params.items() if k not in per_row}
        config = {name: get_config()[name] for name in _CONFIG}
        return cls(
            per_row, constants, *find_copies(constants, X, y), config, _num_samples(X)
        )

    def columns(
        self, model: Any, X: Any, y: Any, params: dict[str, Any], reset: bool
    ) -> dict[str, Any]:
        """Return what a store keeps of some rows, with any ids among the parameters."""
        columns = {"X": X, "y": y}
        for name, value in params.items():
            if reset and name in self.constants:
                continue
            if name in self.constants or not is_per_row(value, X):
                raise ValueError(
                    f"{name} must have an entry for each of the new rows. The other "
                    "fit parameters stay as they were in fit."
                )
            columns[self.per_row.get(name, _COLUMN + name)] = value
        columns[IDS] = next((params[n] for n in _id_names(model, params)), None)
        return columns

    def after(self, rows: RowStore) -> FitCall:
        """Return the call after a change, which may bring the first sample weights."""
        known = {*self.per_row.values()}
        new = {
            c.removeprefix(_COLUMN): c
            for c in rows.names()
            if c.startswith(_COLUMN) and c not in known
        }
        call = self._replace(per_row=self.per_row | new)
        call = call.on(rows.positions()) if self.copies else call
        # A validation set may hold people who only now become training rows.
        return call._with_copies_of(rows.added, rows) if len(rows.added) else call

    @classmethod
    def of_format_1(
        cls, per_row: dict[str, str], constants: Any, config: Any, rows: RowStore
    ) -> FitCall:
        """Complete what format 1 saved, which did not know of copies."""
        call = cls(per_row, constants, [], [], config, rows.n_total)
        call = call._with_copies_of(rows.positions(), rows)
        if rows.n_retained == rows.n_total:
            return call
        # The deleted rows' copies can no longer be found.
        holders = [*call.unclear, *(entry["path"][0] for entry in call.copies)]
        return call._replace(unclear=list(dict.fromkeys(holders)))

    def _with_copies_of(self, wanted: np.ndarray, rows: RowStore) -> FitCall:
        """Return the call, knowing also the copies of the rows at some positions."""
        if not self.constants:
            return self
        X, y = rows.retained("X"), rows.retained("y")
        found, unclear = find_copies(self.constants, X, y)
        known = {tuple(entry["path"]): entry["positions"] for entry in self.copies}
        for entry in found:
            path = tuple(entry["path"])
            new, old = np.r_[rows.positions(), -1][entry["positions"]], known.get(path)
            old = np.full(len(new), -1) if old is None else old
            if (is_new := (old < 0) & np.isin(new, wanted)).any():
                known[path] = np.where(is_new, new, old)
        return self._replace(
            copies=[{"path": list(k), "positions": v} for k, v in known.items()],
            unclear=list(dict.fromkeys([*self.unclear, *unclear])),
        )

    def on(self, positions: np.ndarray) -> FitCall:
        """Return the call without its copies of any rows but these."""
        constants, copies = keep_copies_of(positions, self.constants, self.copies)
        return self._replace(constants=constants, copies=copies)

    def arguments(
        self, model: Any, rows: RowStore, positions: np.ndarray
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Return X, y and the fit parameters for some rows, as copies."""
        params = {k: rows.take(column, positions) for k, column in self.per_row.items()}
        X = rows.take("X", positions)
        params |= like_X(model, X, copy.deepcopy(self.on(positions).constants))
        return X, rows.take("y", positions), params

    def settings(self) -> Any:
        """Restore the global settings that the fit ran under."""
        present = get_config()
        is_same = all(present[name] == value for name, value in self.config.items())
        return nullcontext() if is_same else config_context(**self.config)


@contextmanager
def splits_following(model: Any, positions: np.ndarray, n_rows: int) -> Iterator[None]:
    """Make a clone's fixed splits fit the rows at some positions, for a while."""

    def change(owner: Any, key: str, value: Any) -> Any:
        is_split = is_fixed_split(key, value)
        return following(value, positions, n_rows) if is_split else value

    with overridden(model, change):
        yield


def check_can_clone(model: Any) -> None:
    """Refuse, with the cause, what ``clone`` would fail on."""
    for name, value, is_held in settings(model):
        if (
            isinstance(value, Iterator)
            and not is_held
            and not hasattr(value, "__len__")
        ):
            raise ValueError(
                f"{name} is an iterator, which one fit would use up, and a request "
                "fits again. Pass a list."
            )


def _check_not_pairwise(model: Any) -> None:
    if get_tags(model).input_tags.pairwise:
        raise ValueError(
            "A precomputed kernel or distance matrix cannot be taken: a deleted row "
            "would remain as a column. Pass the features."
        )


def _id_names(model: Any, params: Iterable[str]) -> list[str]:
    """Name the fit parameters that bring ids to a part, directly or by an alias."""
    aliases = {
        alias_of(part, IDS) for _, part, _ in settings(model) if is_unlearner(part)
    }
    return [n for n in params if n in aliases or n.rpartition("__")[2] == IDS]
