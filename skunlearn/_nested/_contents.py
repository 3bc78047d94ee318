"""All that a save would reach, wherever an estimator has put it.

Both walks are made by ``pickle`` itself, so they cannot miss what it would write.
"""

from __future__ import annotations

import io
import pickle
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

# Code is not data, and a lambda or a local class cannot be pickled.
_CODE = (type, types.FunctionType, types.CodeType, types.ModuleType, weakref.ref)
_SCALARS = (str, bytes, int, float, type(None))


class _Nowhere:
    def write(self, data: Any) -> None:
        pass


def contents(root: Any, enter: Callable[[Any], bool] = lambda value: True) -> list[Any]:
    """List the objects within one, and within those for which ``enter`` is true."""
    found: dict[int, Any] = {}

    class Walker(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, _CODE) or type(value) in _SCALARS:
                return 0
            found[id(value)] = value
            is_numeric = isinstance(value, np.ndarray) and not value.dtype.hasobject
            return None if not is_numeric and enter(value) else 0

    Walker(_Nowhere(), pickle.HIGHEST_PROTOCOL).dump(root)
    return list(found.values())


def _same(value: Any) -> Any:
    return value


def copied(root: Any, change: Callable[[Any], Any]) -> Any:
    """Copy an object deeply, with ``change(part)`` in the place of each part."""
    code: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if not isinstance(value, _CODE):
                return None
            code.append(value)
            return len(code) - 1

        def reducer_override(self, value: Any) -> Any:
            other = change(value)
            return NotImplemented if other is value else (_same, (other,))

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: Any) -> Any:
            return code[place]

    file = io.BytesIO()
    Writer(file, protocol=4).dump(root)
    file.seek(0)
    return Reader(file).load()
