"""The stores of models that do not keep their rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arguments import first_few
from ._fingerprints import FINGERPRINT, fingerprints
from ._ids import parse_ids
from ._memory import MemoryRows
from ._protocol import Batch, Remote, Request, RowStore
from ._reader import Chunk, Reader
from ._remote import RemoteRows


class Tally(MemoryRows):
    """The store of a private model: only the row count and the deleted positions.

    Those are public. It accepts any id, since "unknown id" would reveal who was in the
    data, and from then on cannot count the rows that are left.
    """

    kind = "tally"
    accepts_ids = True

    @classmethod
    def of(cls, rows: MemoryRows) -> Tally:
        return cls(Batch({}, None, rows.n_total))

    def resolve(self, idx: Any, ids: Any, skip_unknown: bool) -> Request | None:
        if ids is None:
            return super().resolve(idx, ids, skip_unknown)
        return Request(by_id=True) if len(parse_ids(ids, "ids")) else None

    def staged(self, request: Request, batch: Batch | None = None) -> RowStore:
        view = super().staged(request, batch)
        view.is_counted = self.is_counted and not request.by_id
        return view

    def saved(self) -> dict[str, Any]:
        return super().saved() | {"is_counted": self.is_counted}

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Any:
        rows = super().restore({"columns": {}, "ids": None} | saved)
        return rows._but(is_counted=saved["is_counted"])


class FingerprintRows(MemoryRows):
    """The ids and a fingerprint of each row. A change must bring its own rows.

    The reader sums over the rows that are arriving, and ``brought`` is those leaving.
    """

    kind = "fingerprints"
    _arriving: MemoryRows | None = None

    @classmethod
    def of(cls, rows: MemoryRows) -> FingerprintRows:
        marks = cls(Batch({FINGERPRINT: rows.fingerprints()}, None, rows.n_total))
        return marks._but(_ids=rows._ids, _origin=rows._origin)

    def reader(self, packed: bool = False) -> Reader:
        assert self._arriving is not None
        return self._arriving.reader()

    def staged(self, request: Request, batch: Batch | None = None) -> RowStore:
        arriving, brought = None, None
        if batch is not None and batch.columns is not None:
            is_remote = isinstance(batch.columns["X"], Remote)
            arriving = (
                RemoteRows.of(batch) if is_remote else MemoryRows(batch, copy=False)
            )
            ids = arriving.ids(arriving.positions())
            batch = Batch({FINGERPRINT: arriving.fingerprints()}, ids, arriving.n_total)
        if len(request.positions):
            brought = self._find(request)
        view: Any = super().staged(request._replace(brought=None), batch)
        return view._but(_arriving=arriving, brought=brought)

    def commit(self) -> None:
        self._arriving = self.brought = None
        super().commit()

    def _find(self, request: Request) -> Chunk:
        """Pick a request's rows out of those that came with it, in any order."""
        columns, skip_others = request.brought or (None, False)
        if columns is None:
            raise ValueError(
                "This model keeps no rows (keep_data=False), so a request must bring "
                "them: unlearn(idx, X=rows, y=targets)."
            )
        positions = request.positions
        X, y, weight = columns["X"], columns["y"], columns.get("sample_weight")
        given, wanted = fingerprints(X, y, weight), self.take(FINGERPRINT, positions)
        order = np.argsort(given)
        places = order.take(np.searchsorted(given, wanted, sorter=order), mode="clip")
        if (is_missing := given[places] != wanted).any():
            raise ValueError(
                "No row given matches the fingerprint of the rows at positions "
                f"{first_few(positions[is_missing])}. Pass X, y and sample_weight with "
                "exactly the values that were fitted. The model is unchanged."
            )
        if not skip_others and (is_other := ~np.isin(given, wanted)).any():
            raise ValueError(
                f"Rows {first_few(np.flatnonzero(is_other))} of X match the "
                "fingerprint of no row that the request names, so they would not be "
                "deleted. Pass errors='ignore' to skip them."
            )
        weight = np.ones(len(places)) if weight is None else weight[places]
        return Chunk(X[places], y[places], weight, positions)
