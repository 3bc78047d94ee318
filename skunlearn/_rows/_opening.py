"""Which kind of store holds which rows. A new kind is added here."""

from __future__ import annotations

from typing import Any, Literal

from ._fingerprints import FINGERPRINT
from ._memory import MemoryRows
from ._protocol import Batch, Remote, RowStore
from ._remote import RemoteRows
from ._rowless import FingerprintRows, Tally

#: What an estimator keeps of its rows once it has learned from them.
Keeps = Literal["rows", "fingerprints", "nothing"]

_STORES: dict[str, type[MemoryRows]] = {
    store.kind: store for store in (MemoryRows, RemoteRows, FingerprintRows, Tally)
}


def open_rows(batch: Batch, keeps: Keeps) -> MemoryRows:
    """Return a store of a first batch. Rows that will not be kept are not copied."""
    assert batch.columns is not None
    if isinstance(batch.columns.get("X"), Remote):
        return RemoteRows.of(batch)
    return MemoryRows(batch, copy=keeps == "rows")


def kept(rows: Any, keeps: Keeps) -> RowStore:
    """Return what stays of a store that :func:`open_rows` gave."""
    if keeps == "rows":
        return rows
    return FingerprintRows.of(rows) if keeps == "fingerprints" else Tally.of(rows)


def restore(saved: dict[str, Any]) -> RowStore:
    """Rebuild a store from the result of its ``saved`` method."""
    kind = saved["type"]
    if kind == "rows" and FINGERPRINT in saved["columns"]:  # as in format 1
        kind = FingerprintRows.kind
    return _STORES[kind].restore(saved)
