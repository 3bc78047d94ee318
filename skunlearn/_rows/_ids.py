"""Sample ids: checked, found in constant time, and erased one by one."""

from __future__ import annotations

import unicodedata
import warnings
from typing import Any

import numpy as np

from ._request import as_integers, as_vector, check_present, first_few

_SEPARATOR = b"\xff"  # never part of UTF-8
_MIXER = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


def parse_ids(ids: Any, name: str) -> np.ndarray:
    """Return a new array of int64, or of Python strings or large integers."""
    values = as_vector(ids, name)
    check_present(values, name)
    if all(isinstance(value, str) for value in values):
        return np.array([str.__str__(value) for value in values.tolist()], dtype=object)
    return as_integers(values, name)


def check_sample_ids(sample_ids: Any, n_rows: int) -> np.ndarray:
    """Check the ids given to ``fit``."""
    values = parse_ids(sample_ids, "sample_ids")
    if len(values) != n_rows:
        raise ValueError(
            f"sample_ids must have one id for each of the {n_rows} rows, got "
            f"{len(values)}."
        )
    return values


def _loosely(text: str) -> str:
    """Drop the differences that a spreadsheet or a typist introduces."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).strip("\ufeff\u200b")
    return text.strip().casefold()


class Ids:
    """One id for each row, in a hash table whose buckets hold only positions.

    Strings are hashed loosely, so that a near miss lands by the id that was meant.
    """

    def __init__(self, values: np.ndarray, are_strings: bool) -> None:
        self.values = values
        self.are_strings = are_strings
        self._table: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def of(cls, sample_ids: Any, n_rows: int) -> Ids:
        values = check_sample_ids(sample_ids, n_rows)
        ids = cls(values, isinstance(values[0], str))
        ids._lookup_table()  # now, so that the first request does not pay for it
        return ids

    def _buckets(self, values: np.ndarray) -> np.ndarray:
        if self.are_strings:
            hashes = (hash(_loosely(value or "")) for value in values)
            values = np.fromiter(hashes, np.int64, len(values))
        elif values.dtype == object:
            values = np.array([value % 2**64 for value in values], dtype=np.uint64)
        mixed = values.view(np.uint64) * np.uint64(_MIXER)
        return (mixed >> np.uint64(64 - len(self.values).bit_length())).view(np.int64)

    def _lookup_table(self) -> tuple[np.ndarray, np.ndarray]:
        if self._table is None:
            buckets = self._buckets(self.values)
            sizes = np.bincount(buckets, minlength=1 << len(buckets).bit_length())
            self._table = np.argsort(buckets), np.concatenate([[0], sizes.cumsum()])
        return self._table

    def find(self, ids: Any, alive: np.ndarray, skip_unknown: bool) -> np.ndarray:
        """Return the sorted positions of the living rows that have these ids."""
        wanted = parse_ids(ids, "ids")
        if not len(wanted):
            return np.empty(0, dtype=np.int64)
        if isinstance(wanted[0], str) != self.are_strings:
            kind = "strings" if self.are_strings else "integers"
            raise ValueError(
                f"ids are of the wrong type: the sample_ids given to fit are {kind}, "
                f"but got {first_few(wanted)}."
            )
        order, starts = self._lookup_table()
        found: set[int] = set()
        unknown: dict[Any, None] = {}
        near_misses = []
        for id_, bucket in zip(wanted.tolist(), self._buckets(wanted), strict=True):
            rows = order[starts[bucket] : starts[bucket + 1]]
            rows = rows[alive[rows]]
            held = self.values[rows].tolist()
            mine = [row for row, it in zip(rows, held, strict=True) if it == id_]
            found.update(mine)
            if not mine:
                unknown[id_] = None
                if self.are_strings and _loosely(id_) in map(_loosely, held):
                    near_misses.append(id_)
        hint = (
            f"A known id differs from {first_few(near_misses)} only by stray "
            "whitespace, letter case or Unicode form."
            if near_misses
            else "Pass errors='ignore' to skip them."
        )
        if unknown and not skip_unknown:
            raise ValueError(
                f"Unknown or already deleted ids: {first_few(unknown)}. {hint}"
            )
        if near_misses:
            warnings.warn(f"Some ids were skipped. {hint}", stacklevel=2)
        return np.array(sorted(found), dtype=np.int64)

    def erase(self, positions: np.ndarray) -> None:
        self.values[positions] = 0

    def scrubbed(self) -> Ids:
        """Drop the table, whose bucket sizes still count the deleted ids."""
        return Ids(self.values, self.are_strings)

    def saved(self, alive: np.ndarray) -> dict[str, Any]:
        values = self.values[alive]
        if not self.are_strings:
            values = as_integers(values, "sample_ids")
        if values.dtype != object:
            return {"type": "int64", "values": values}
        text = _SEPARATOR.join(str(v).encode(errors="surrogatepass") for v in values)
        return {
            "type": "str" if self.are_strings else "int",
            "values": np.frombuffer(text, dtype=np.uint8).copy(),
        }

    @classmethod
    def restore(cls, saved: dict[str, Any], alive: np.ndarray) -> Ids:
        kind, retained = saved["type"], saved["values"]
        values = np.zeros(len(alive), dtype=np.int64 if kind == "int64" else object)
        if kind != "int64":
            parts = retained.tobytes().split(_SEPARATOR)
            texts = [part.decode(errors="surrogatepass") for part in parts]
            retained = np.array(
                texts if kind == "str" else list(map(int, texts)), dtype=object
            )
        values[alive] = retained
        return cls(values, kind == "str")
