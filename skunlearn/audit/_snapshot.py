"""All that pickle would save of an object, by path, for comparison with another."""

from __future__ import annotations

import io
import pickle
from collections.abc import Collection
from types import FunctionType
from typing import Any

import numpy as np

from ._saved import recipe_of

# The endings of paths that tell how values are written out, and not what they are.
SHARING, BYTES = ".<shared with>", ".<bytes>"

# A certificate's time, and the durations that scikit-learn's searches record.
_CLOCK = frozenset(
    {
        "created",
        "refit_time_",
        "mean_fit_time",
        "std_fit_time",
        "mean_score_time",
        "std_score_time",
    }
)
_NEVER_SHARED = (type(None), bool, int, float)


class Snapshot:
    """Maps each path to a text, or to an array of raw cells. Times are left out.

    So are the attributes and the classes that ``exempt`` names, and then the digests
    and the bytes, which depend on them.
    """

    def __init__(self, roots: dict[str, Any], exempt: Collection[str] = ()) -> None:
        self.values: dict[str, Any] = {}
        self._exempt, self._is_whole = exempt, True
        for path, root in roots.items():
            # Holding each object keeps its id from being given to another.
            self._first_seen: dict[int, tuple[str, Any]] = {}
            self._open: set[int] = set()
            self._add(path, root)
            if self._is_whole:
                self.values[path + BYTES] = _Timeless(root).saved.getvalue()
        if not self._is_whole:
            self.values = {
                path: value
                for path, value in self.values.items()
                if "model_digest" not in path
            }

    def _add(self, path: str, value: Any) -> None:
        if type(value) in _NEVER_SHARED:
            self.values[path] = repr(value)
            return
        first, _ = self._first_seen.setdefault(id(value), (path, value))
        if first != path:
            self.values[path + SHARING] = first
        if self._open and self._leaves_out(type(value).__name__):
            return
        if id(value) not in self._open:
            self._open.add(id(value))
            self._add_contents(path, value)
            self._open.remove(id(value))

    def _add_contents(self, path: str, value: Any) -> None:
        if type(value) in (str, bytes, bytearray):
            self.values[path] = repr(value)
        elif isinstance(value, type | FunctionType):
            self.values[path] = f"{value.__module__}.{value.__qualname__}"
        elif type(value) is np.ndarray:
            self._add_array(path, value)
        elif isinstance(value, np.generic):
            self._add_array(path, np.asarray(value))
        elif type(value) is dict:
            self._add_entries(path, value, "{}[{!r}]")
        elif type(value) in (list, tuple, set, frozenset):
            self.values[path] = f"{type(value).__name__} of {len(value)}"
            for place, item in enumerate(value):
                self._add(f"{path}[{place}]", item)
        else:
            _, arguments, state, items, pairs = recipe_of(value)
            self.values[path] = type(value).__qualname__
            self._add(f"{path}.<arguments>", [*arguments, *items, *pairs.items()])
            if type(state) is dict:
                self._add_entries(path, state, "{}.{}")
            else:
                self._add(f"{path}.<state>", state)

    def _add_entries(self, path: str, entries: dict[Any, Any], form: str) -> None:
        self._add(f"{path}.keys()", list(entries))
        for key, item in entries.items():
            if key not in _CLOCK and not self._leaves_out(key):
                self._add(form.format(path, key), item)

    def _add_array(self, path: str, array: np.ndarray) -> None:
        self.values[f"{path}.shape"] = repr(array.shape)
        self.values[f"{path}.dtype"] = str(array.dtype)
        self.values[f"{path}.flags"] = repr(np.isfortran(array))
        first, _ = self._first_seen.setdefault(id(array.dtype), (path, array.dtype))
        self.values[f"{path}.dtype{SHARING}"] = first
        if array.dtype.names:
            for name in array.dtype.names:
                self._add_array(f"{path}[{name!r}]", array[name])
        elif array.dtype.kind in "OT":
            for index, item in np.ndenumerate(array):
                self._add(f"{path}{list(index)}", item)
        elif array.nbytes:
            self.values[path] = np.frombuffer(array.tobytes(), f"V{array.itemsize}")

    def _leaves_out(self, name: Any) -> bool:
        self._is_whole &= name not in self._exempt
        return name in self._exempt


class _Timeless(pickle.Pickler):
    """Saves an object with a blank in place of each time."""

    def __init__(self, value: Any) -> None:
        self.saved = io.BytesIO()
        self.times: dict[int, Any] = {}
        super().__init__(self.saved, protocol=4)
        self.dump(value)

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is dict:
            self.times |= {id(value[key]): value[key] for key in _CLOCK & value.keys()}
        return 0 if id(value) in self.times and value is not None else None
