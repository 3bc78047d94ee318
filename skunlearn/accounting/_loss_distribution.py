"""Privacy loss distributions on a grid, rounded so that they can only overstate.

The rounding is that of Doroshenko, Ghazi, Kamath, Kumar and Manurangsi (2022), and
composition by Fourier transform that of Koskela, Jälkö and Honkela (2020).
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ._pairs import Array, DominatingPair

_POINTS_PER_DEVIATION = 16  # rounding then adds under 0.1% to the loss's variance
_MAX_STEP_POINTS = 2**14
_MAX_TOTAL_POINTS = 2**20


@dataclass(frozen=True)
class _StepLoss:
    """One run's loss: `mass[i]` at `(first + i) * spacing`, the rest at infinity."""

    first: int
    spacing: float
    mass: Array
    infinite: float

    @property
    def values(self) -> Array:
        return (self.first + np.arange(len(self.mass))) * self.spacing

    def variance(self) -> float:
        values = self.values
        return float(self.mass @ (values - self.mass @ values) ** 2)

    def log_moments(self, orders: Array) -> Array:
        """Return log E[exp(order * loss)] over the finite losses."""
        present = self.mass > 0
        terms = orders[:, None] * self.values[present] + np.log(self.mass[present])
        largest = terms.max(axis=1)
        # The floor only raises the result, and spares exp its slow subnormal path.
        shifted = np.maximum(terms - largest[:, None], -100.0)
        return largest + np.log(np.exp(shifted).sum(axis=1))


def _discretise(pair: DominatingPair, spacing: float, of_mixture: bool) -> _StepLoss:
    """Share each cell's mass between its two ends, keeping both laws' totals.

    Merging the two shares gives back the cell, so the true pair is a
    post-processing of the rounded one.
    """
    low, high = pair.loss_range(of_mixture=of_mixture)
    index = np.arange(math.floor(low / spacing) - 1, math.ceil(high / spacing) + 2)
    mixture, base = pair.masses(index * spacing)
    if of_mixture:
        mass, other = mixture, base
    else:
        mass, other, index = base[::-1], mixture[::-1], -index[::-1]
    cells = mass[1:-1]
    with np.errstate(divide="ignore", over="ignore"):
        at_lower_end = np.exp(np.log(other[1:-1]) + index[:-1] * spacing)
    upper = np.clip((cells - at_lower_end) / -math.expm1(-spacing), 0.0, cells)
    rounded = np.append(cells - upper, 0.0) + np.append(mass[0], upper)
    return _StepLoss(int(index[0]), spacing, rounded, mass[-1] + pair.neglected)


class TotalLoss:
    """The privacy loss of many runs together, in one direction.

    Parameters
    ----------
    runs : sequence of (DominatingPair, int)
        Each mechanism, with the number of times that it ran.
    of_mixture : bool
        Whether outputs are drawn with the protected units present, or absent.
    tail : float
        How much probability may be cut from each end, and charged to delta.
    """

    def __init__(
        self, runs: Sequence[tuple[DominatingPair, int]], of_mixture: bool, tail: float
    ) -> None:
        from scipy.fft import irfft, next_fast_len, rfft

        counts = np.array([count for _, count in runs], dtype=float)
        spacing, deviation = _choose_spacing(runs, of_mixture)
        self._orders = orders = np.geomspace(1e-3, 50, 32) / deviation
        while True:
            steps = [_discretise(pair, spacing, of_mixture) for pair, _ in runs]
            self._moments = counts @ np.array([s.log_moments(orders) for s in steps])
            below = counts @ np.array([s.log_moments(-orders) for s in steps])
            # Chernoff bounds leave at most `tail` outside each end of the window.
            high = np.min((self._moments - math.log(tail)) / orders)
            low = -np.min((below - math.log(tail)) / orders)
            if high - low <= spacing * _MAX_TOTAL_POINTS:
                break
            spacing = 1.5 * (high - low) / _MAX_TOTAL_POINTS

        self._spacing, self._first = spacing, math.floor(low / spacing)
        size = next_fast_len(math.ceil(high / spacing) - self._first + 2, real=True)
        spectrum, offset = np.ones(size // 2 + 1, dtype=complex), 0
        for step, (_, count) in zip(steps, runs, strict=True):
            wrapped = np.bincount(np.arange(len(step.mass)) % size, step.mass, size)
            spectrum *= rfft(wrapped) ** count
            offset += step.first * count
        mass = np.maximum(irfft(spectrum, size), 0.0)
        self._mass = np.roll(mass, (offset - self._first) % size)
        self._infinite = float(counts @ [step.infinite for step in steps])
        rounding = 16 * np.finfo(float).eps * (counts.sum() + math.log2(size))
        self._unplaced = float(self._infinite + 2 * tail + rounding)

    def delta(self, epsilon: float) -> float:
        """Return an upper bound on the hockey-stick divergence at `epsilon`."""
        losses = (self._first + np.arange(len(self._mass))) * self._spacing
        excess = -np.expm1(np.minimum(epsilon - losses, 0.0))
        exponent = min(0.0, np.min(self._log_renyi_factor() - self._orders * epsilon))
        by_moments = self._infinite + math.exp(exponent)
        return min(1.0, self._unplaced + float(self._mass @ excess), by_moments)

    def epsilon(self, delta: float) -> float:
        """Return an upper bound on the least epsilon whose divergence is `delta`."""
        if delta <= self._infinite:
            return math.inf
        log_delta = math.log(delta - self._infinite)
        # Looser, but it still holds where delta is below the transform's rounding.
        by_moments = np.min((self._log_renyi_factor() - log_delta) / self._orders)
        return max(0.0, min(float(by_moments), self._invert(delta - self._unplaced)))

    def _log_renyi_factor(self) -> Array:
        """Return log c, where delta <= c * exp(-order * epsilon) for each order."""
        orders = self._orders
        return self._moments - orders * np.log1p(1 / orders) - np.log1p(orders)

    def _invert(self, delta: float) -> float:
        if delta <= 0:
            return math.inf
        size = len(self._mass)
        excess = -np.expm1(-self._spacing * np.arange(size))

        def divergence(index: int) -> float:
            return float(self._mass[index:] @ excess[: size - index])

        index = bisect_left(range(size), True, key=lambda i: divergence(i) <= delta)
        epsilon = (self._first + index) * self._spacing
        if index > 0:  # between grid points, delta is linear in exp(epsilon)
            safe, unsafe = divergence(index), divergence(index - 1)
            share = (delta - safe) / (unsafe - safe)
            epsilon += math.log1p(-share * excess[1])
        return epsilon


def _choose_spacing(
    runs: Sequence[tuple[DominatingPair, int]], of_mixture: bool
) -> tuple[float, float]:
    """Return a grid spacing suited to these runs, and their total loss's deviation."""
    variance, finest = 0.0, 0.0
    for pair, count in runs:
        low, high = pair.loss_range(of_mixture=of_mixture)
        width = max(high - low, 1e-3 * abs(high), 1e-3 * abs(low), 1e-9)
        variance += count * _discretise(pair, width / 512, of_mixture).variance()
        finest = max(finest, width / _MAX_STEP_POINTS)
    n_runs = sum(count for _, count in runs)
    # A few runs need a finer grid than their variance asks for, and can afford it.
    spacing = math.sqrt(variance / max(n_runs, 256)) / _POINTS_PER_DEVIATION
    spacing = max(spacing, finest)
    return spacing, max(math.sqrt(variance), spacing)
