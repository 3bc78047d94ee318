"""Ascent on the multipliers, as a proportional-integral controller.

A multiplier is measured as a cost for each row, where 1 is the cost of a wrong
prediction. In that unit the same gains suit pools of any size. The integral part is the
usual dual ascent, and acts through a convex cost-sensitive loss. The proportional part
damps it, and acts through a term linear in the logits, in which its noise averages out.
"""

import numpy as np

from .plan import Plan
from .queries import CellObjective
from .system import RateSystem
from .tracker import RateTracker

_PROPORTIONAL_GAIN = 11.0
_INTEGRAL_GAIN = 100.0  # over the whole run
# The integral gain is at most this times the speed of the tracker, or it overshoots.
_INTEGRAL_PER_SPEED = 0.09
# A larger step in the integral, after a wide miss, sets off lasting swings.
_MOST_INTEGRAL_STEP = 0.025
# How far a rate may move in a step, for each unit of the learning rate's pace.
_DRIFT = 0.8
# Noise of this size in the rates of all rows halves the proportional gain.
_TOLERABLE_NOISE = 0.016
# Aim inside the bound by what the controller lags behind, and by this many standard
# errors for each e-fold of groups. But spend little accuracy on it.
_MARGIN_IN_ERRORS = 0.6
_LAG = 0.0015
_MOST_MARGIN_COST = 0.0012
# A rate near 0 or 1 responds less to a cost, so the gains rise, up to this factor.
_LEAST_RESPONSE = 0.14
_SMOOTHING = 0.3
# No constraint may be worth more accuracy than this, for each unit of its rate.
_MOST_MULTIPLIER = 2.0
# The costs of a small group are limited too, so that it cannot drown out the others.
_SMALL_GROUP_COST = 2.0
_COST_PER_SHARE = 100.0
_WEIGHT_PER_SHARE = 20.0

# If rates swing by more than this between two reviews, beyond what noise explains, the
# gains are too high for this model. They then back off, and later recover.
_MOST_SWING = 0.04
_BACK_OFF, _RECOVERY = 0.6, 1.15
_LEAST_BOLDNESS = 0.05

_STEPS_BETWEEN_REVIEWS = 10


class Controller:
    """Turns each noisy histogram into the objective of the next step.

    `pace` is the peak learning rate, times the length of a typical row.
    """

    def __init__(self, system: RateSystem, plan: Plan, pace: float) -> None:
        self._system, self._plan, self._pace = system, plan, pace
        self.tracker = RateTracker(system, plan)
        self._period = min(_STEPS_BETWEEN_REVIEWS, max(1, plan.n_steps // 10))
        self._integral = np.zeros(len(system))
        self._heaviest = self._boldness = 1.0
        self._recent: list[np.ndarray] = []
        self._responses = np.ones(len(system))
        n_classes = system.n_classes
        self._correct = np.tile(np.eye(n_classes), (system.n_groups, 1))
        self._weight_limits = np.ones(len(self._correct))
        self.objective = self._objective(np.zeros((2, *self._correct.shape)))

    def observe(self, step: int, histogram: np.ndarray, schedule: float) -> None:
        """Ascend. `schedule` is the learning rate as a share of its peak."""
        system, tracker = self._system, self.tracker
        multiplier = self._plan.step_multipliers(step)[1]
        tracker.count(histogram, self._plan.count_variance(multiplier))
        if (step + 1) % self._period == 0:
            self._review()
        if step + 1 < self._period:
            return
        # The first steps move the rates far more than their learning rate suggests.
        early = 0.03 * (step < 3 * self._period)
        tracker.follow(histogram, self._drift * schedule + early)

        # A proximal step on the multipliers, once with each of the two gains.
        gains = self._gains * self._heaviest
        self._recent.append(system.statistics(tracker.rates))
        multipliers = gains * self._excess(self._recent[-1] + self._integral / gains)
        most = _MOST_INTEGRAL_STEP * self._heaviest * system.units
        change = np.clip(multipliers[0] - self._integral, -most, most)
        self._integral = np.clip(self._integral + change, -self._limits, self._limits)
        multipliers[0] = self._integral
        multipliers[1] -= self._integral
        self.objective = self._objective(self._cell_costs(multipliers))

    def _review(self) -> None:
        """Set the gains, margins and limits from the pools' sizes and rates."""
        system, tracker, units = self._system, self.tracker, self._system.units
        tracker.review()
        self._usable = system.within(tracker.usable)
        self._masses = 1.0 / (system.variances(1.0 / tracker.shares) + 1e-300)
        masses = np.maximum(self._masses * units**2, 1e-12)
        self._responses += _SMOOTHING * (self._response(masses) - self._responses)
        response = self._responses
        touches = system.pool_weights != 0
        of_pools = (response @ touches) / np.maximum(np.ones(len(system)) @ touches, 1)
        self._drift = _DRIFT * self._pace * of_pools

        deviations = np.sqrt(system.variances(tracker.variances)) / units + 1e-12
        integral = np.minimum(
            _INTEGRAL_GAIN / self._plan.n_steps / response,
            _INTEGRAL_PER_SPEED * self._pace / deviations,
        )
        errors = np.sqrt(system.variances(tracker.errors**2))
        jitter = masses * (errors / units) ** 2
        proportional = (
            _PROPORTIONAL_GAIN / response / (1 + jitter / _TOLERABLE_NOISE**2)
        )
        self._calm_swings(deviations, masses)
        self._gains = self._boldness * np.array([integral, proportional])

        margins = np.minimum(
            _MARGIN_IN_ERRORS * np.log(max(system.n_groups, 2)) * errors + _LAG * units,
            _MOST_MARGIN_COST * units / masses,
        )
        gap_bounds, cap_bounds = system.split(system.bounds)
        gap_margins, cap_margins = system.split(margins)
        self._half_widths = np.maximum(gap_bounds / 2 - gap_margins, 0.0)
        self._caps = cap_bounds - cap_margins
        self._pulls = system.split(self._gains * self._masses * self._usable)[0]

        self._limits = _MOST_MULTIPLIER * units / masses
        gap_limits, gap_masses = system.split(self._limits)[0], system.split(masses)[0]
        shares = gap_masses / gap_masses.sum(axis=1, keepdims=True)
        most = np.maximum(_SMALL_GROUP_COST, _COST_PER_SHARE * shares)
        np.minimum(gap_limits, most, out=gap_limits)
        self._limit_weights()

    def _calm_swings(self, deviations: np.ndarray, masses: np.ndarray) -> None:
        if len(self._recent) > 1:
            swings = (
                np.var(self._recent, axis=0) / self._system.units**2 - 2 * deviations**2
            )
            weights = masses * self._usable
            if weights @ swings > _MOST_SWING**2 * weights.sum():
                self._boldness *= _BACK_OFF
            else:
                self._boldness = min(self._boldness * _RECOVERY, 1.0)
            self._boldness = max(self._boldness, _LEAST_BOLDNESS)
        self._recent = []

    def _response(self, masses: np.ndarray) -> np.ndarray:
        """Estimate how readily each statistic moves: 1 if its rates are near half."""
        system = self._system
        rates = np.clip(self.tracker.rates, 0.0, 1.0).ravel()
        sizes = abs(system.weights)
        response = sizes @ (4 * rates * (1 - rates))
        response /= sizes @ np.ones(len(rates)) + 1e-300
        gaps, gap_masses = system.split(response)[0], system.split(masses)[0]
        gaps[:] = np.average(gaps, axis=1, weights=gap_masses)[:, np.newaxis]
        return np.maximum(response, _LEAST_RESPONSE)

    def _limit_weights(self) -> None:
        """Decide how far each cell's weight may scale all the others down."""
        system = self._system
        shares = self.tracker.bin_sizes()[0] / self._plan.n_units
        limits = np.maximum(_SMALL_GROUP_COST, _WEIGHT_PER_SHARE * shares)
        # A cap on a rare class's errors does need that class to outweigh the rest.
        is_cap = np.arange(len(system)) >= system.n_gaps * system.n_groups
        limits[is_cap @ system.pool_weights @ system.members > 0] = np.inf
        self._weight_limits = limits[system.bin_of_cell]

    def _excess(self, values: np.ndarray) -> np.ndarray:
        """Return how far each statistic lies beyond what its constraint allows."""
        gaps, caps = self._system.split(values)
        if gaps.size:
            gaps[:] = outside_band(gaps, self._half_widths, self._pulls)
        if caps.size:
            caps[:] = np.maximum(caps - self._caps, 0.0)
        return values * self._usable

    def _cell_costs(self, multipliers: np.ndarray) -> np.ndarray:
        """Return the cost of each prediction for a row of each cell, for both parts."""
        system, shares = self._system, self.tracker.shares
        pools = (multipliers * self._masses) @ system.weights
        pools = pools.reshape(2, len(shares), -1) / shares[:, np.newaxis]
        bins = np.array([system.members.T @ part for part in pools])
        return bins.take(system.bin_of_cell, axis=1)

    def _objective(self, costs: np.ndarray) -> CellObjective:
        rewards = self._correct - costs[0]
        rewards -= rewards.min(axis=1, keepdims=True)
        weights = rewards.sum(axis=1) + 1e-12
        targets = rewards / weights[:, np.newaxis]
        self._heaviest = max(1.0, np.minimum(weights, self._weight_limits).max())
        slopes = costs[1] / self._heaviest
        if self._system.n_classes == 2:
            targets, slopes = targets[:, 1:], slopes[:, 1:] - slopes[:, :1]
        else:
            slopes -= slopes.mean(axis=1, keepdims=True)
        return CellObjective(targets, np.minimum(weights / self._heaviest, 1.0), slopes)


def outside_band(
    values: np.ndarray, half_widths: np.ndarray, pulls: np.ndarray
) -> np.ndarray:
    """Return how far each value lies above (+) or below (-) a band about a centre.

    Along the last axis, the centre is where those distances, times `pulls`, cancel.
    This bounds the spread of G values with G multipliers, where pairs would need G^2.
    """
    shape, n_values = values.shape, values.shape[-1]
    lower, upper = values - half_widths, values + half_widths
    knots = np.concatenate([lower, upper], axis=-1).reshape(-1, 2 * n_values)
    turns = np.concatenate([-pulls, pulls], axis=-1).reshape(knots.shape)
    order = np.arange(len(knots))[:, np.newaxis], knots.argsort(axis=1)
    knots = knots[order]
    # The sum falls piecewise linearly as the centre rises. Walk along it to its root.
    total = pulls.sum(axis=-1).reshape(-1, 1)
    falls = total + turns[order].cumsum(axis=1)[:, :-1]
    widths = knots[:, 1:] - knots[:, :-1]
    drops = falls * widths
    start = (pulls * lower).sum(axis=-1).reshape(-1, 1) - total * knots[:, :1]
    left = start - drops.cumsum(axis=1) + drops
    walked = np.minimum(np.maximum(left, 0.0) / np.maximum(falls, 1e-300), widths)
    centres = (knots[:, 0] + walked.sum(axis=1)).reshape(*shape[:-1], 1)
    return np.maximum(lower - centres, 0.0) + np.minimum(upper - centres, 0.0)
