"""A column's mean and deviation from noisy sums, however loose its bounds.

Noise in a mean is proportional to the range that the values are clipped to. So a
histogram of their distances from a centre, in powers of two, first finds the range
that matters. The first centre is zero, and each later one is the last noisy mean.
"""

import math
from typing import NamedTuple

import numpy as np

from .sgd import noise

N_RELEASES = 5  # of a column with bounds: two histograms, two means and a mean square
# Targets have no bounds. Their releases compose to this many of the given multiplier.
N_HISTOGRAMS = 4

# A tail too thin to stand out from the noise still holds part of the variance.
_WIDENING = 1.5
_ANY_UNIT = 2.0**100
_TARGET_ROUNDS = 3


class _Bins(NamedTuple):
    """A histogram's reach, and the chance that noise alone makes a bin stand out."""

    n_octaves: int
    stray_probability: float


_COLUMN_BINS = _Bins(60, 3e-3)
# A stray bin among all units would be ruinous. Later histograms look only near the
# range found so far, where one is not, and so they need fewer rows.
_UNIT_BINS, _NEAR_BINS = _Bins(200, 1e-4), _Bins(14, 3e-3)


class Moments(NamedTuple):
    """The estimates, and whether the deviation is lost in the noise."""

    mean: float
    deviation: float
    is_hidden: bool


class PrivateColumns:
    """Releases Gaussian mechanisms of one multiplier over `n_columns` columns together.

    A unit's `shares` sum to 1, so it adds at most 1 in norm to each sum of a column,
    and at most ``sqrt(n_columns)`` to each release. `n_units` must be public or noisy.
    """

    def __init__(
        self,
        shares: np.ndarray,
        n_units: float,
        n_columns: int,
        multiplier: float,
        rng: np.random.Generator,
        bins: _Bins = _COLUMN_BINS,
    ) -> None:
        self._shares, self._n_units, self._rng = shares, n_units, rng
        self._scale = multiplier * math.sqrt(n_columns)
        self._octaves = 2.0 ** np.arange(-bins.n_octaves, 1)
        n_bins = 2 * len(self._octaves) * n_columns
        deviations = math.sqrt(2 * math.log(n_bins / bins.stray_probability)) - 0.5
        self._threshold = deviations * self._scale

    def moments(self, values: np.ndarray, low: float, high: float) -> Moments:
        """Estimate one column's moments within its bounds, in `N_RELEASES` releases."""
        low, high, _ = self.narrow(values, min(max(0.0, low), high), low, high)
        return self.refine(values, low, high, n_rounds=1)

    def narrow(
        self, values: np.ndarray, centre: float, low: float, high: float
    ) -> tuple[float, float, int]:
        """Shrink a range to the bins that stand out, and count them, in one release."""
        distances = 2 * max(high - centre, centre - low) * self._octaves
        edges = np.concatenate([-distances[::-1], distances])
        bins = np.searchsorted(edges, np.clip(values, low, high) - centre)
        counts = np.bincount(bins, self._shares, len(edges) + 1)[1:-1]
        counts = noise.add_gaussian(counts, self._scale, self._rng)
        found = np.flatnonzero(counts > self._threshold)
        if np.all(found == len(counts) // 2):  # the centre's own bin shows no unit
            return low, high, len(found)
        first, last = edges[found[0]], edges[found[-1] + 1]
        # The less of the data that these bins hold, the further the rest may lie.
        seen = min(counts[found].sum() / self._n_units, 1.0)
        slack = (_WIDENING / seen - 1) * (last - first) / 2
        start, stop = max(low, centre + first - slack), min(high, centre + last + slack)
        if stop / 2 - start / 2 > 0:
            low, high = start, stop
        return low, high, len(found)

    def refine(
        self, values: np.ndarray, low: float, high: float, n_rounds: int
    ) -> Moments:
        """Narrow about the mean and then measure, in ``2 * n_rounds + 2`` releases."""
        for rounds_left in reversed(range(n_rounds)):
            middle, radius = low / 2 + high / 2, high / 2 - low / 2
            centre = middle + radius * self._mean((values - middle) / radius)
            start, stop, n_bins = self.narrow(values, centre, low, high)
            # One value may be all that stands out, with rare others anywhere in range.
            if rounds_left or n_bins > 1:
                low, high = start, stop
        middle, radius = low / 2 + high / 2, high / 2 - low / 2
        scaled = np.clip((values - middle) / radius, -1.0, 1.0)
        mean = self._mean(scaled)
        variance = (self._mean(2 * scaled**2 - 1) + 1) / 2 - mean**2
        # A variance that noise made too small would blow the column up.
        least = min(self._scale / self._n_units, 1.0)
        if max(variance, least) < 1e-14:
            return Moments(middle + radius * mean, 1.0, False)
        deviation = radius * math.sqrt(max(variance, least))
        return Moments(middle + radius * mean, deviation, variance < 3 * least)

    def _mean(self, terms: np.ndarray) -> float:
        total = np.array([self._shares @ np.clip(terms, -1.0, 1.0)])
        mean = noise.add_gaussian(total, self._scale, self._rng)[0] / self._n_units
        return min(max(float(mean), -1.0), 1.0)


def private_center_and_scale(
    y: np.ndarray, shares: np.ndarray, multiplier: float, rng: np.random.Generator
) -> tuple[float, float] | None:
    """Estimate the moments of targets in any unit, or return None if noise hides them.

    The first histogram has `multiplier`. The other releases have more noise, so that
    they compose to exactly ``N_HISTOGRAMS - 1`` more of it.
    """
    n_others = 1 + 2 * _TARGET_ROUNDS + 2
    weaker = multiplier * math.sqrt(n_others / (N_HISTOGRAMS - 1))
    # When a request starts over, the number of units is no longer public.
    count = noise.add_gaussian(np.array([shares.sum()]), weaker, rng)[0]
    n_units = max(count, weaker, 1.0)
    first = PrivateColumns(shares, n_units, 1, multiplier, rng, _UNIT_BINS)
    others = PrivateColumns(shares, n_units, 1, weaker, rng, _NEAR_BINS)
    y = y.astype(np.float64)
    # A floating-point warning about one row would tell of that row.
    with np.errstate(all="ignore"):
        low, high, _ = first.narrow(y, 0.0, -_ANY_UNIT, _ANY_UNIT)
        mean, deviation, _ = others.refine(y, low, high, _TARGET_ROUNDS)
    return None if high - low == 2 * _ANY_UNIT else (float(mean), float(deviation))
