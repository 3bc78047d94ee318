"""The retained rows with no gaps, for sums whose rounding must depend on them alone.

A sparse matrix is cut into chunks by its count of entries. In the store, that count
includes the entries of deleted rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ._sums import Chunk, LocalSums, slices


def packed_slices(X: Any, positions: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
    """Cut some rows as ``slices`` would cut a copy, and give their positions too."""
    if len(positions) == X.shape[0] or sparse.issparse(X):
        rows = X if len(positions) == X.shape[0] else X[positions]
        yield from ((positions[run], part) for run, part in slices(rows))
        return
    for run, _ in slices(X[: len(positions)]):
        yield positions[run], X.take(positions[run], axis=0)


class _PackedSums(LocalSums):
    def _chunks(self) -> Iterator[Chunk]:
        for held, X in packed_slices(self.X, self.rows.positions()):
            weight = self.sample_weight
            weight = np.ones(len(held)) if weight is None else weight[held]
            yield Chunk(X, self.y[held], weight, held)


def packed_sums(rows: Any) -> Any:
    """Return a reader whose chunks depend only on the retained rows and positions."""
    sums = rows.sums()
    return _PackedSums(rows) if sums.is_local and sparse.issparse(sums.X) else sums
