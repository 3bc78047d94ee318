"""A column's categories, or its quantiles, from noisy histograms and no bounds.

Each unit brings one value, which adds 1 to one entry of each histogram. Only
`find_categories` and `_count` read the values.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .sgd import noise

N_ROUNDS = 3  # histograms of a numeric column

_POWERS = 16.0 ** np.arange(-10, 17)
# Each bin holds its left edge, so that whole numbers come to lie on edges.
_FIRST_EDGES = np.concatenate([-_POWERS[::-1], [0.0], _POWERS])

# These are counts, in deviations of the noise.
_PROMINENT = 3.0
_CROWDED = 128.0
_LEAST_PER_KNOT = 3.0
_MOST_KNOTS = 12


class Bins(NamedTuple):
    """Intervals in rising order, with the estimated number of units in each."""

    lows: np.ndarray
    highs: np.ndarray
    counts: np.ndarray


def is_prominent(count: float, scale: float) -> bool:
    """Tell whether noise of this deviation is unlikely to explain a count."""
    return bool(count > max(_PROMINENT * scale, 0.5))


def find_categories(
    values: Iterable[str | None],
    scale: float,
    threshold: float,
    rng: np.random.Generator,
) -> dict[str | None, float]:
    """Return the noisy counts that pass the threshold, sorted, with None last."""
    counts = Counter(values)
    keys = sorted(counts, key=lambda key: (key is None, key or ""))
    exact = np.array([counts[key] for key in keys], dtype=np.float64)
    noisy = noise.add_gaussian(exact, scale, rng)
    return {keys[i]: float(noisy[i]) for i in np.flatnonzero(noisy > threshold)}


def find_bins(
    values: np.ndarray, scale: float, rng: np.random.Generator
) -> tuple[Bins, float]:
    """Locate the values in `N_ROUNDS` releases, and estimate how many are NaN.

    The first round finds the orders of magnitude. Each later one splits the bins that
    stood out from the noise.
    """
    lows, highs = _FIRST_EDGES[:-1], _FIRST_EDGES[1:]
    clipped = np.clip(values, lows[0], lows[-1])
    *found, n_missing = _count(clipped, lows, highs, scale, rng)
    kept = [is_prominent(count, scale) for count in found]
    bins, missing = Bins(lows[kept], highs[kept], np.array(found)[kept]), [n_missing]
    for n_parts in (15, *[16] * (N_ROUNDS - 2)):  # 15 parts of [1, 16) are whole
        sizes = np.where(bins.counts > _PROMINENT * scale, n_parts, 1)
        sizes[bins.counts > _CROWDED * scale] *= 4
        lows, highs = _split(bins, sizes)
        counts = _count(clipped, lows, highs, scale, rng)
        missing.append(counts[-1])
        counts = _reconcile(counts[:-1], bins.counts, sizes, scale)
        bins = Bins(lows[counts > 0], highs[counts > 0], counts[counts > 0])
    return bins, float(np.mean(missing))


def _count(
    values: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    scale: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Release the number of values in each bin, and last the number of NaNs."""
    is_missing = np.isnan(values)
    present = values[~is_missing]
    places = np.searchsorted(highs, present, side="right")
    is_inside = present >= np.append(lows, np.inf)[places]
    counts = np.bincount(places[is_inside], minlength=len(lows))
    return noise.add_gaussian(np.append(counts, is_missing.sum()) * 1.0, scale, rng)


def _split(bins: Bins, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each bin into so many equal parts."""
    parents = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.arange(len(parents)) - (np.cumsum(sizes) - sizes)[parents]
    starts, widths = bins.lows[parents], ((bins.highs - bins.lows) / sizes)[parents]
    return starts + ranks * widths, starts + (ranks + 1) * widths


def _reconcile(
    noisy: np.ndarray, totals: np.ndarray, sizes: np.ndarray, scale: float
) -> np.ndarray:
    """Clear the parts that are probably empty, given the totals of their parents.

    If the parts that stand out explain a total, they alone stay. Otherwise one amount
    comes off all parts, so that what stays above zero adds up to the total.
    """
    counts = np.empty_like(noisy)
    for total, size, end in zip(totals, sizes, np.cumsum(sizes), strict=True):
        parts = noisy[end - size : end]
        stands_out = parts > _PROMINENT * scale
        if stands_out.any() and not is_prominent(total - parts @ stands_out, scale):
            counts[end - size : end] = parts * stands_out
            continue
        excesses = np.sort(parts)[::-1].cumsum() - total
        level = np.max(excesses / np.arange(1, size + 1))
        counts[end - size : end] = np.maximum(parts - level, 0.0)
    return counts


def choose_knots(bins: Bins, scale: float) -> np.ndarray:
    """Return up to about a dozen quantiles, or none if there are no bins.

    A value that many units share counts for one knot only, so that a column of mostly
    zeros has knots left for the rest.
    """
    if not len(bins.counts):
        return np.empty(0)
    step = bins.counts.sum() / _MOST_KNOTS
    for _ in range(20):
        step = np.minimum(bins.counts, step).sum() / _MOST_KNOTS
    step = max(step, _LEAST_PER_KNOT * scale, bins.counts.sum() / 1000)
    step = min(step, bins.counts.sum() / 3)
    shares = np.minimum(bins.counts / step, 1.0).cumsum()
    # The outermost half steps are left out, since noise leaves stray counts there.
    levels = np.linspace(0.5, shares[-1] - 0.5, max(round(shares[-1]), 2))
    places = np.unique(np.searchsorted(shares, levels))
    if len(places) > 1:
        return bins.lows[places]
    # One value is all that stands out. Rare others can still be below it or above it.
    low, high = bins.lows[places[0]], bins.highs[places[0]]
    return np.array([2 * low - high, low, high])
