"""The centre and spread of regression targets in any unit, from noisy histograms.

The first histogram has a bin for each power of two, and each later one zooms in.
"""

import numpy as np

from . import noise

N_HISTOGRAMS = 4

_OCTAVES = 2.0 ** np.arange(-100, 101)
_ZOOM = np.linspace(-3.0, 3.0, 25)
# A bin counts if it stands this many deviations above the noise. A stray octave would
# be ruinous, and a stray bin of a zoom is not.
_OCTAVE_THRESHOLD, _ZOOM_THRESHOLD = 5.5, 3.0
# A zoom that sees less of the data than this would understate the spread.
_LEAST_SHARE_SEEN = 0.8


def private_center_and_scale(
    y: np.ndarray, shares: np.ndarray, multiplier: float, rng: np.random.Generator
) -> tuple[float, float] | None:
    """Estimate a mean and a deviation, or return None if noise hides them.

    Each unit's `shares` must sum to at most 1. The result is then a function of
    `N_HISTOGRAMS` Gaussian mechanisms of sensitivity 1.
    """

    def noisy_counts(edges: np.ndarray) -> np.ndarray:
        counts = np.bincount(np.searchsorted(edges, y), shares, len(edges) + 1)
        return noise.add_gaussian(counts, multiplier, rng)

    edges = np.concatenate([-_OCTAVES[::-1], _OCTAVES])
    counts = noisy_counts(edges)[1:-1]
    counts[len(_OCTAVES) - 1] = 0.0  # zeros say nothing of the unit
    counts[counts < _OCTAVE_THRESHOLD * multiplier] = 0.0
    estimate = _moments(edges, counts) if counts.any() else None
    for _ in range(N_HISTOGRAMS - 1):
        center, scale = estimate or (0.0, 1.0)
        edges = center + scale * _ZOOM
        counts = noisy_counts(edges)
        seen = np.where(counts < _ZOOM_THRESHOLD * multiplier, 0.0, counts)[1:-1]
        if estimate and seen.any() and seen.sum() >= _LEAST_SHARE_SEEN * counts.sum():
            estimate = _moments(edges, seen)
    return estimate


def _moments(edges: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """Return the mean and deviation of mass spread evenly within each bin."""
    middles, widths = (edges[1:] + edges[:-1]) / 2.0, np.diff(edges)
    center = np.average(middles, weights=counts)
    variance = np.average((middles - center) ** 2 + widths**2 / 12.0, weights=counts)
    return float(center), float(np.sqrt(variance))
