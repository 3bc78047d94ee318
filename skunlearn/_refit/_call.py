"""The call that fitted an estimator, kept to be made again on fewer rows."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.utils import get_tags

from .._compat import alias_of
from .._nested import is_unlearner, overridden, settings
from .._rows import Rows, check_aligned, is_per_row
from ._copies import Copies, find_copies, keep_copies_of
from ._splits import following, is_fixed_split

IDS = "sample_ids"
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

    @classmethod
    def of(
        cls, model: Any, X: Any, y: Any, sample_ids: Any, params: dict[str, Any]
    ) -> tuple[FitCall, Rows]:
        """Copy the arguments of a fit."""
        _check_not_pairwise(model)
        if X is None:
            raise ValueError("X is None, but a model that forgets needs rows to keep.")
        params = {name: value for name, value in params.items() if value is not None}
        X = list(X) if hasattr(X, "__next__") else X
        if sample_ids is None:
            sample_ids = next((params[n] for n in _id_names(model, params)), None)
        per_row = {k: f"parameter {k}" for k, v in params.items() if is_per_row(v, X)}
        columns = {column: params[name] for name, column in per_row.items()}
        check_aligned(X, **params)
        rows = Rows({"X": X, "y": y, **columns}, sample_ids)
        constants = {k: copy.deepcopy(v) for k, v in params.items() if k not in per_row}
        config = {name: get_config()[name] for name in _CONFIG}
        return cls(per_row, constants, *find_copies(constants, X, y), config), rows

    @classmethod
    def of_format_1(
        cls, per_row: dict[str, str], constants: Any, config: Any, rows: Rows
    ) -> FitCall:
        """Complete what format 1 saved, which did not know of copies."""
        positions = rows.positions()
        copies, unclear = [], []  # type: ignore[var-annotated]
        if constants:
            copies, unclear = find_copies(
                constants, rows.retained("X"), rows.retained("y")
            )
        for entry in copies:
            entry["positions"] = np.append(positions, -1)[entry["positions"]]
            if rows.n_retained < rows.n_total:  # their copies can no longer be found
                unclear.append(entry["path"][0])
        return cls(per_row, constants, copies, list(dict.fromkeys(unclear)), config)

    def on(self, positions: np.ndarray) -> FitCall:
        """Return the call without its copies of any rows but these."""
        constants, copies = keep_copies_of(positions, self.constants, self.copies)
        return self._replace(constants=constants, copies=copies)

    def arguments(
        self, rows: Rows, positions: np.ndarray
    ) -> tuple[Any, Any, dict[str, Any]]:
        """Return X, y and the fit parameters for some rows, as copies."""
        params = {k: rows.take(column, positions) for k, column in self.per_row.items()}
        params |= copy.deepcopy(self.on(positions).constants)
        return rows.take("X", positions), rows.take("y", positions), params

    def settings(self) -> Any:
        """Restore the global settings that the fit ran under."""
        return config_context(**self.config)


@contextmanager
def splits_following(model: Any, positions: np.ndarray, n_total: int) -> Iterator[None]:
    """Make a clone's fixed splits fit the rows at some positions, for a while."""

    def change(owner: Any, key: str, value: Any) -> Any:
        is_split = is_fixed_split(key, value)
        return following(value, positions, n_total) if is_split else value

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
