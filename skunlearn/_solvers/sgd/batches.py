"""Drawing batches, in time proportional to the batch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._rows import RowStore

_MOST_DRAWS_A_ROW = 16
_MOST_SPARE_DRAWS = 2**20


class Batch(NamedTuple):
    """Positions of the sampled rows and, when ids are sampled, each row's owner."""

    rows: np.ndarray
    units: np.ndarray | None


class PoissonSampler:
    """Include each row, or each id with all of its rows, with probability `rate`.

    `owners` gives each row's id, as any array that `numpy.unique` can sort.
    """

    def __init__(
        self, n_rows: int, rate: float, owners: np.ndarray | None = None
    ) -> None:
        self.rate = rate
        self.n_units = n_rows
        self._by_owner = None
        if owners is not None:
            self._by_owner = np.argsort(owners, kind="stable")
            _, self._starts, self._sizes = np.unique(
                owners[self._by_owner], return_index=True, return_counts=True
            )
            self.n_units = len(self._sizes)

    def draw(self, rng: np.random.Generator) -> Batch:
        """Draw a batch, which may be empty."""
        # A binomial count and then a uniform subset is one coin for each unit.
        count = rng.binomial(self.n_units, self.rate)
        chosen = rng.choice(self.n_units, count, replace=False, shuffle=False)
        if self._by_owner is None:
            return Batch(chosen, None)
        sizes = self._sizes[chosen]
        units = np.repeat(np.arange(count), sizes)
        shifts = self._starts[chosen] - (np.cumsum(sizes) - sizes)
        return Batch(self._by_owner[np.arange(len(units)) + shifts[units]], units)


def uniform_batches(
    rows: RowStore, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield positions of retained rows for ever, each drawn uniformly and afresh."""
    if rows.n_retained * _MOST_DRAWS_A_ROW < rows.n_total:
        positions = rows.positions()
        while True:
            yield positions[rng.integers(len(positions), size=size)]
    # Rejecting deleted rows spares a request a pass over all of them.
    n_draws = min(_MOST_DRAWS_A_ROW * size, size + _MOST_SPARE_DRAWS)
    drawn = np.empty(0, dtype=np.int64)
    while True:
        while len(drawn) < size:
            more = rng.integers(rows.n_total, size=n_draws)
            drawn = np.concatenate([drawn, more[rows.is_retained(more)]])
        yield drawn[:size]
        drawn = drawn[size:]
