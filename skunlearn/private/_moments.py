"""A column's mean and deviation from noisy sums, however loose its bounds.

Noise in a mean is proportional to the range that the values are clipped to. So a
histogram of their distances from a centre, in powers of two, first finds the range
that matters. This is done twice: about zero, and then about the first mean.
"""

import math
from typing import NamedTuple

import numpy as np

from .._solvers.sgd import noise

N_RELEASES = 5  # two histograms, two means and a mean square

_OCTAVES = 2.0 ** np.arange(-60, 1)
# A tail too thin to stand out from the noise still holds part of the variance.
_WIDENING = 1.5
_STRAY_BIN_PROBABILITY = 0.003


class Moments(NamedTuple):
    """The estimates, and whether the noise left nothing to go by."""

    mean: float
    deviation: float
    is_hidden: bool


class PrivateColumns:
    """Releases `N_RELEASES` Gaussian mechanisms over `n_columns` columns together.

    A unit's `shares` sum to 1, so it adds at most 1 in norm to each sum of a column,
    and at most ``sqrt(n_columns)`` to each release.
    """

    def __init__(
        self,
        shares: np.ndarray,
        n_units: int,
        n_columns: int,
        multiplier: float,
        rng: np.random.Generator,
    ) -> None:
        self._shares, self._n_units, self._rng = shares, n_units, rng
        self._scale = multiplier * math.sqrt(n_columns)
        n_bins = 2 * len(_OCTAVES) * n_columns
        deviations = math.sqrt(2 * math.log(n_bins / _STRAY_BIN_PROBABILITY)) - 0.5
        self._threshold = deviations * self._scale

    def moments(self, values: np.ndarray, low: float, high: float) -> Moments:
        """Estimate one column's moments, with its values clipped to the bounds."""
        centre = min(max(0.0, low), high)
        found = self._occupied(values, centre, low, high)
        low, high = _narrowed(found, centre, low, high)
        middle, radius = low / 2 + high / 2, high / 2 - low / 2
        centre = middle + radius * self._mean((values - middle) / radius)

        around = self._occupied(values, centre, low, high)
        # One value may be all that stands out, with rare others anywhere in the range.
        if len(around) > 1:
            low, high = _narrowed(around, centre, low, high)
        middle, radius = low / 2 + high / 2, high / 2 - low / 2
        scaled = np.clip((values - middle) / radius, -1.0, 1.0)
        mean = self._mean(scaled)
        variance = (self._mean(2 * scaled**2 - 1) + 1) / 2 - mean**2
        # A variance that noise made too small would blow the column up.
        least = min(self._scale / self._n_units, 1.0)
        if max(variance, least) < 1e-14:
            return Moments(middle + radius * mean, 1.0, False)
        deviation = radius * math.sqrt(max(variance, least))
        is_hidden = not len(found) and variance < 3 * least
        return Moments(middle + radius * mean, deviation, is_hidden)

    def _mean(self, terms: np.ndarray) -> float:
        total = np.array([self._shares @ np.clip(terms, -1.0, 1.0)])
        mean = noise.add_gaussian(total, self._scale, self._rng)[0] / self._n_units
        return min(max(float(mean), -1.0), 1.0)

    def _occupied(
        self, values: np.ndarray, centre: float, low: float, high: float
    ) -> np.ndarray:
        """Return the two ends, less `centre`, of each bin that stands out."""
        distances = 2 * max(high - centre, centre - low) * _OCTAVES
        edges = np.concatenate([-distances[::-1], distances])
        bins = np.searchsorted(edges, np.clip(values, low, high) - centre)
        counts = np.bincount(bins, self._shares, len(edges) + 1)[1:-1]
        counts = noise.add_gaussian(counts, self._scale, self._rng)
        return np.column_stack([edges[:-1], edges[1:]])[counts > self._threshold]


def _narrowed(
    bins: np.ndarray, centre: float, low: float, high: float
) -> tuple[float, float]:
    """Shrink a range to some bins, unless there is none but that of the centre."""
    if not np.any(np.sign(bins[:, 0]) == np.sign(bins[:, 1])):
        return low, high
    first, last = bins.min(), bins.max()
    slack = (_WIDENING - 1) * (last - first) / 2
    start, stop = max(low, centre + first - slack), min(high, centre + last + slack)
    return (start, stop) if stop / 2 - start / 2 > 0 else (low, high)
