"""The two distributions that are easiest to tell apart in one noisy, subsampled sum.

Without the protected units the output is the noise alone, the *base*. With them it
is the noise shifted by Binomial(group_size, sampling_rate) sensitivities, the
*mixture*. Positions are in units of the noise's scale.
"""

import math

import numpy as np

from ._record import NoiseRecord

Array = np.ndarray


class DominatingPair:
    """The base and the mixture of one record, with `tail` of each left out."""

    def __init__(self, record: NoiseRecord, group_size: int, tail: float) -> None:
        from scipy.special import gammaln, ndtri, xlog1py, xlogy

        sampled = np.arange(group_size + 1)
        log_weights = (
            gammaln(group_size + 1)
            - gammaln(sampled + 1)
            - gammaln(group_size - sampled + 1)
            + xlogy(sampled, record.sampling_rate)
            + xlog1py(group_size - sampled, -record.sampling_rate)
        )
        likely = log_weights > math.log(tail / (group_size + 1))
        self.neglected = float(np.exp(log_weights[~likely]).sum())
        self.log_weights = log_weights[likely]
        self.shifts = sampled[likely] / record.multiplier
        self.gaussian = record.distribution == "gaussian"
        self.reach = -float(ndtri(tail)) if self.gaussian else 0.0

    def loss_range(self, *, of_mixture: bool) -> tuple[float, float]:
        """Bound the log ratio, but for the tails of the mixture or of the base."""
        last = self.shifts[-1] if of_mixture or not self.gaussian else 0.0
        low, high = self.log_ratio(np.array([-self.reach, last + self.reach]))
        return float(low), float(high)

    def log_ratio(self, x: Array) -> Array:
        """Return log(mixture density / base density), which never falls in x."""
        shifts = self.shifts[:, None]
        if self.gaussian:
            each = shifts * (x - shifts / 2)
        else:
            each = np.clip(2 * x - shifts, -shifts, shifts)
        each += self.log_weights[:, None]
        largest = each.max(axis=0)
        return largest + np.log(np.exp(each - largest).sum(axis=0))

    def masses(self, edges: Array) -> tuple[Array, Array]:
        """Return the mixture's and the base's mass between values of the log ratio.

        The first entry is the mass below all edges, and the last the mass above.
        """
        x = np.concatenate([[-np.inf], self._invert(edges), [np.inf]])
        mixture = np.zeros(len(x) - 1)
        for shift, log_weight in zip(self.shifts, self.log_weights, strict=True):
            mixture += math.exp(log_weight) * self._noise_between(x - shift)
        return mixture, self._noise_between(x)

    def _noise_between(self, x: Array) -> Array:
        from scipy.special import ndtr

        # Differences of the nearer tail keep their digits far from the centre.
        tail = ndtr(-np.abs(x)) if self.gaussian else np.exp(-np.abs(x)) / 2
        straddles = (x[:-1] < 0) & (x[1:] > 0)
        return np.where(straddles, 1 - tail[:-1] - tail[1:], np.abs(np.diff(tail)))

    def _invert(self, values: Array) -> Array:
        """Return where the log ratio reaches each value."""
        shift = self.shifts[-1]
        if shift == 0:
            return np.where(values > self.log_weights[0], np.inf, -np.inf)
        if len(self.shifts) > 2 or 0 < self.shifts[0] < shift:
            return self._bisect(values)
        unsampled = self.log_weights[0] if self.shifts[0] == 0 else -np.inf
        with np.errstate(divide="ignore"):
            rest = np.log(-np.expm1(np.minimum(unsampled - values, 0.0)))
        shifted = values + rest - self.log_weights[-1]
        if self.gaussian:
            return shifted / shift + shift / 2
        beyond = np.copysign(np.inf, shifted)
        return np.where(np.abs(shifted) < shift, (shifted + shift) / 2, beyond)

    def _bisect(self, values: Array) -> Array:
        ends = np.array([-2 * self.reach, self.shifts[-1] + 2 * self.reach])
        low, width = np.full(len(values), ends[0]), ends[1] - ends[0]
        for _ in range(48):
            width /= 2
            low += width * (self.log_ratio(low + width) < values)
        least, most = self.log_ratio(ends)
        if not self.gaussian:  # the ratio is flat beyond both ends
            low[values <= least] = -np.inf
            low[values >= most] = np.inf
        return low
