"""Signs that a request by position was not made from the table that was fitted."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from ..exceptions import warn_caller
from ._arguments import column_name, is_dask_frame, is_pandas, parse_selection
from ._index_hash import IndexHash

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")
_ID_WORDS = {"id", "ids"}
_POSITION_WORDS = {"row", "rows", "position", "positions", "pos", "index", "idx"}
_IF_RIGHT = "If the order is right, pass idx.to_numpy()."


class Origin(NamedTuple):
    """What a store remembers of the table that its rows came from.

    Only the first two fields are saved. Neither depends on any row.
    """

    #: Whether the rows came with a pandas index. Files that do not say may have.
    had_index: bool = True
    #: The name of the column of ids.
    id_name: str | None = None
    #: What the index of a mask may be. A range is hashed only if a mask comes.
    indexes: tuple[IndexHash | range, ...] = ()
    #: The name of the index, unless its labels are the positions.
    index_name: str | None = None
    #: Whether the index is that of y or the like. X had none, and may be in any order.
    is_borrowed: bool = False

    @classmethod
    def of(cls, sample_ids: Any) -> Origin:
        return cls(had_index=False, id_name=column_name(sample_ids))

    def noting(self, n_rows: int, X: Any, *others: Any) -> Origin:
        """Add the index of X, or else of the first other argument that has one."""
        labelled = [v for v in (X, *others) if is_pandas(v) and len(v) == n_rows]
        if self.had_index or not labelled:  # Dask's workers have noted theirs
            return self
        import pandas as pd

        index = labelled[0].index
        name = "index" if index.name is None else index.name  # as reset_index has it
        if not isinstance(name, str) or index.equals(pd.RangeIndex(n_rows)):
            name = None
        noted: IndexHash | range
        if isinstance(index, pd.RangeIndex):
            noted = range(index.start, index.stop, index.step)
        else:
            noted = IndexHash.of(index)
        return self._replace(
            had_index=True,
            indexes=(noted,),
            index_name=name,
            is_borrowed=labelled[0] is not X,
        )

    def noting_parts(self, parts: list[IndexHash]) -> Origin:
        """Add the index of a Dask frame."""
        whole = IndexHash.joined(parts)
        indexes: list[IndexHash | range] = [whole]
        # Files without an index each count from 0. Read at once, they would count on.
        if all(part == _hashed(range(part.n_rows)) for part in set(parts)):
            indexes.append(range(whole.n_rows))
        return self._replace(had_index=True, indexes=tuple(indexes))

    def scrubbed(self) -> Origin:
        """Drop the hashes, with which a guess at a deleted label could be tested."""
        return Origin(self.had_index, self.id_name)

    def saved(self) -> dict[str, Any]:
        return {"had_index": self.had_index, "id_name": self.id_name}

    def positions(self, idx: Any, store: Any) -> np.ndarray:
        """Parse ``idx`` for a store, and heed its labels and name."""
        if (type(idx) is int or type(idx) is np.int64) and 0 <= idx < store.n_total:
            return np.array([idx], dtype=np.int64)
        idx = idx.compute() if is_dask_frame(idx) else idx
        positions, is_mask = parse_selection(idx, store.n_total)
        if is_mask and is_pandas(idx):
            self._check_order(idx.index, store)
        elif not is_mask and len(positions):
            self._check_name(column_name(idx), positions, store)
        return positions

    def _check_order(self, index: Any, store: Any) -> None:
        if not self.indexes:
            if self.had_index and not store.holds_index(index):
                warn_caller(
                    "A mask is matched by position, and this model can no longer check "
                    "that idx is in the order of the rows given to fit: it forgets "
                    "their index when it is saved, copied, purged or given more rows. "
                    f"{_IF_RIGHT}"
                )
            return
        given, fitted = IndexHash.of(index), list(map(_hashed, self.indexes))
        if given in fitted:
            return
        if any(map(given.is_reordering_of, fitted)):
            message = (
                "idx has the same index labels as the data given to fit in another "
                "order, and a mask is matched by position. Make the mask from that "
                f"data, or pass idx.loc[X.index]. {_IF_RIGHT}"
            )
            if not self.is_borrowed:
                raise ValueError(message)
            warn_caller(message)
        elif not self.is_borrowed:
            warn_caller(
                "idx has other index labels than the X given to fit, so its order "
                "cannot be checked, and a mask is matched by position. Make the mask "
                f"from X. {_IF_RIGHT}"
            )

    def _check_name(self, name: str | None, positions: np.ndarray, store: Any) -> None:
        if name is None or not (words := _words(name)):
            return
        spelt = "".join(words)
        says_id = words[-1] in _ID_WORDS and _POSITION_WORDS.isdisjoint(words)
        if spelt == "".join(_words(self.id_name)) or (
            says_id and (store.has_ids or store.accepts_ids)
        ):
            if store.are_own_ids(positions):
                return
            kind, advice = "ids", "Pass ids as ids=..."
        elif spelt == "".join(_words(self.index_name)):
            kind, advice = "index labels", "For labels, pass X.index.get_indexer(idx)."
        else:
            return
        warn_caller(
            f"idx is the column {name!r}, which seems to hold {kind}. It is read as "
            f"positions, which would erase other people. {advice} If it does hold "
            "positions, pass idx.to_numpy()."
        )


def warn_of_hidden_index(idx: Any, n_total: int) -> None:
    """Warn of a pandas mask, for rows whose frame an earlier step made an array."""
    if is_pandas(idx) and parse_selection(idx, n_total)[1]:
        warn_caller(
            "A mask is matched by position, and its order cannot be checked, since the "
            "last step of this pipeline never saw the index of the rows given to fit. "
            f"skunlearn.pipeline.Pipeline does check it. {_IF_RIGHT}"
        )


def _hashed(index: IndexHash | range) -> IndexHash:
    return IndexHash.of(index) if isinstance(index, range) else index


def _words(name: str | None) -> list[str]:
    """Split customer_id, customerID and "Customer Id" alike."""
    return [word.casefold() for word in _WORD.findall(name or "")]
