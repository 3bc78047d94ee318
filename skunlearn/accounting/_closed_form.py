"""A bound on the privacy loss that takes no time, for any counts and any group.

Except with a small probability, no batch holds more of the group than Bernstein's
inequality allows. Given that, the runs are no worse than ones without subsampling that
shift the sum by so many sensitivities.
"""

import math
from collections.abc import Sequence

from ._record import NoiseRecord


class ClosedFormLoss:
    """A normal loss, in both directions, except with probability ``exp(log_tail)``."""

    def __init__(
        self, records: Sequence[NoiseRecord], group_size: int, log_tail: float
    ) -> None:
        self._tail = math.exp(log_tail)
        e_folds = math.log(sum(record.count for record in records)) - log_tail
        gaussian, laplace = [], 0.0
        for record in records:
            expected = float(group_size) * record.sampling_rate
            excess = math.sqrt(2 * expected * e_folds) + 2 * e_folds / 3
            shift = min(float(group_size), expected + excess) / record.multiplier
            if record.distribution == "gaussian":
                gaussian.append(math.sqrt(record.count) * shift)
            else:
                laplace += record.count * shift
        self._deviation = math.hypot(*gaussian)
        # At these sizes, rounding the mean down could outweigh the deviation.
        self._mean = (laplace + self._deviation * self._deviation / 2) * (1 + 1e-9)

    def epsilon(self, log_delta: float) -> float:
        """Return the loss that is passed with at most this chance, the tail aside."""
        return self._mean + self._deviation * math.sqrt(-2 * log_delta)

    def delta(self, epsilon: float) -> float:
        """Bound the chance that the loss passes `epsilon`, with the tail."""
        if not epsilon > self._mean:
            return 1.0
        z = (epsilon - self._mean) / self._deviation if self._deviation else math.inf
        return min(1.0, self._tail + math.exp(-z * z / 2))
