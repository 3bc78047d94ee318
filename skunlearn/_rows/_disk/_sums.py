"""A tree of sums on disk, which spares a linear model its pass over the rows.

A sum from which a row was subtracted keeps a trace of it, and may not be saved. Here a
change sums its block of positions again, and then each node above that block.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ..._folder import Edits, Folder
from .._scatter import Scatter
from ._blocks import blocks_of

_FAN_OUT = 16
# With fewer blocks, the tree would take much room and save little time.
_FEWEST_BLOCKS = 8
_NUMBER = np.dtype("<f8")


def _block_rows(width: int) -> int:
    """Keep the nodes to about a sixteenth of the rows' size."""
    return 1024 * -(-width // 128)


def is_worthwhile(n_positions: int, width: int) -> bool:
    return n_positions >= _FEWEST_BLOCKS * _block_rows(width)


@cache
def _triangle(width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return where a matrix has each saved entry, and which one each entry is."""
    upper, source = np.triu_indices(width + 1), np.empty((width + 1,) * 2, np.intp)
    source[upper] = source.T[upper] = np.arange(len(upper[0]))
    return np.ravel_multi_index(upper, source.shape), source


class SumTree:
    """The sums of some columns, with one file for each level of nodes."""

    def __init__(
        self, folder: Folder, name: str, columns: list[str], width: int
    ) -> None:
        self.folder, self.name, self.columns, self.width = folder, name, columns, width
        self._size = _block_rows(width)
        self._node_bytes = (len(_triangle(width)[0]) + 2 * width) * _NUMBER.itemsize
        self._outdated: set[int] = set()
        # For each level, the nodes that are newer than its file.
        self._new: list[dict[int, np.ndarray]] | None = None

    def is_in(self, folder: Folder) -> bool:
        """Tell whether it has its files there. A model may cease to keep them."""
        return self.folder is folder and f"{self.name}-0" in folder.files

    def outdated(self, positions: np.ndarray) -> SumTree:
        """Return the tree of rows that have changed at some positions."""
        tree = SumTree(self.folder, self.name, self.columns, self.width)
        tree._outdated = self._outdated | blocks_of(positions, self._size)
        return tree

    def root(self, rows: Any) -> Scatter:
        levels = self._levels(rows)
        return self._unpacked(self._nodes(len(levels) - 1, levels[-1], 0, 1)[0])

    def write(self, rows: Any, edits: Edits, is_new: bool) -> None:
        size, n_nodes = self._node_bytes, -(-rows.n_total // self._size)
        for level, new in enumerate(self._levels(rows)):
            name, nodes = f"{self.name}-{level}", sorted(new.items())
            if is_new or name not in self.folder.files:
                edits.put(name, b"".join(node.data for _, node in nodes))
            else:
                pieces = [(place * size, node.tobytes()) for place, node in nodes]
                edits.patch(name, n_nodes * size, pieces)
            n_nodes = -(-n_nodes // _FAN_OUT)
        edits.afterwards.append(self._settle)

    def _settle(self) -> None:
        self._outdated, self._new = set(), None

    def _levels(self, rows: Any) -> list[dict[int, np.ndarray]]:
        if self._new is None:
            n_nodes = -(-rows.n_total // self._size)
            with np.errstate(over="ignore", invalid="ignore"):  # their user checks them
                levels = [{at: self._leaf(rows, at) for at in self._outdated}]
                while n_nodes > 1:
                    levels.append(self._parents(len(levels) - 1, levels[-1], n_nodes))
                    n_nodes = -(-n_nodes // _FAN_OUT)
            self._new = levels
        return self._new

    def _leaf(self, rows: Any, block: int) -> np.ndarray:
        start = block * self._size
        held = np.arange(start, min(start + self._size, rows.n_total))
        if not len(held := held[rows.is_retained(held)]):
            return np.zeros(self._node_bytes // _NUMBER.itemsize, _NUMBER)
        tables = [
            np.asarray(rows.take(name, held), np.float64).reshape(len(held), -1)
            for name in self.columns
        ]
        return self._packed(Scatter.of(tables, rows.take("sample_weight", held)))

    def _parents(
        self, level: int, new: dict[int, np.ndarray], n_nodes: int
    ) -> dict[int, np.ndarray]:
        parents = {}
        for parent in {place // _FAN_OUT for place in new}:
            start = parent * _FAN_OUT
            nodes = self._nodes(level, new, start, min(start + _FAN_OUT, n_nodes))
            parents[parent] = self._merged(nodes)
        return parents

    def _merged(self, nodes: list[np.ndarray]) -> np.ndarray:
        origin, extent = slice(-2 * self.width, -self.width), slice(-self.width, None)
        origins = np.array([node[origin] for node in nodes])
        if (origins != origins[0]).any():
            return self._packed(Scatter.merged(list(map(self._unpacked, nodes))))
        total: Any = sum(nodes)  # as most often, so they need not be unpacked
        total[origin] = origins[0]
        total[extent] = np.max([node[extent] for node in nodes], axis=0)
        return total.astype(_NUMBER, copy=False)

    def _nodes(
        self, level: int, new: dict[int, np.ndarray], start: int, stop: int
    ) -> list[np.ndarray]:
        if all(place in new for place in range(start, stop)):
            return [new[place] for place in range(start, stop)]
        name, size = f"{self.name}-{level}", self._node_bytes
        length = min(stop * size, self.folder.size(name)) - start * size
        stored = self.folder.mapped(name, start * size, length)
        stored = stored.view(_NUMBER).reshape(-1, size // _NUMBER.itemsize)
        return [new[at] if at in new else stored[at] for at in range(start, stop)]

    def _packed(self, sums: Scatter) -> np.ndarray:
        upper = sums.matrix.take(_triangle(self.width)[0])
        return np.concatenate([upper, sums.origin, sums.extent], dtype=_NUMBER)

    def _unpacked(self, node: np.ndarray) -> Scatter:
        origin, extent = node[-2 * self.width :].reshape(2, -1).copy()
        return Scatter(node[_triangle(self.width)[1]], origin, extent)
