"""What the last noisy histogram says about the trained model."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .limits import Limit, Limits
from .plan import Plan
from .system import RateSystem
from .tracker import RateTracker

_CONSTANT_WITHIN_ERRORS = 2.5


class Measurement(NamedTuple):
    """Estimates for each statistic, and whether one class gets every prediction.

    `errors` are those of `values`. `steering_errors` are those of the estimates that
    training went by, for the statistics that it `steered`. If the plan has a
    confidence, `limits` are those of the statistics and of their negatives.
    """

    values: np.ndarray
    errors: np.ndarray
    steered: np.ndarray
    steering_errors: np.ndarray
    looks_constant: bool
    limits: tuple[Limit, Limit] | None = None


def measure(
    system: RateSystem, plan: Plan, tracker: RateTracker | None, census: np.ndarray
) -> Measurement:
    """Estimate the statistics, with standard errors by the delta method."""
    n_classes, members = system.n_classes, system.members
    noise = plan.census_variance
    looks_constant = _looks_constant(census, noise, plan.n_units)
    if tracker is None:
        empty = np.empty(0)
        return Measurement(empty, empty, empty.astype(bool), empty, looks_constant)

    # Training has measured the sizes well. Only the contrasts must be the census's.
    earlier, earlier_variances = tracker.bin_sizes()
    trust = earlier_variances / (earlier_variances + n_classes * noise + 1e-300)
    trust = trust if noise else np.ones_like(trust)
    bin_sizes = earlier + trust * (census.sum(axis=1) - earlier)
    bin_variances = (1.0 - trust) * earlier_variances
    contrasts = census - census.mean(axis=1, keepdims=True)

    sizes = np.maximum(members @ bin_sizes, 1.0)
    offsets = members @ contrasts / sizes[:, np.newaxis]
    rates = np.clip(1.0 / n_classes + offsets, 0.0, 1.0)

    weights = sparse.csr_matrix(system.weights)
    means = sparse.diags(1.0 / sizes) @ sparse.csr_matrix(members)
    by_counts = weights @ sparse.kron(means, np.eye(n_classes) - 1.0 / n_classes)
    by_sizes = (
        weights
        @ sparse.diags(rates.ravel() - 1.0 / n_classes)
        @ sparse.kron(means, np.ones((n_classes, 1)))
    )
    variances = by_counts.power(2) @ np.full(census.size, noise)
    variances += by_sizes.power(2) @ bin_variances

    tracker.review()
    return Measurement(
        system.statistics(rates),
        np.sqrt(variances),
        system.within(tracker.usable),
        np.sqrt(system.variances(tracker.errors**2)),
        looks_constant,
        None if plan.confidence is None else _limits(system, plan, census),
    )


def _limits(system: RateSystem, plan: Plan, census: np.ndarray) -> tuple[Limit, Limit]:
    """Go by the census alone, whose noise the model cannot have adapted to."""
    limits, counts, reach = Limits(system), system.members @ census, plan.census_reach
    return limits.upper(counts, reach), limits.upper(counts, reach, sign=-1.0)


def _looks_constant(census: np.ndarray, noise: float, n_units: int) -> bool:
    """Tell whether noise could explain all predictions but those of one class."""
    n_bins, n_classes = census.shape
    totals = census.sum(axis=0)
    if abs(totals.sum() - n_units) > 3 * np.sqrt(noise * census.size):
        n_units = totals.sum()  # in a search, the number given is only the expected one
    # The number of units is public, so the totals' common error can be taken out.
    others = n_units - totals.max() + (totals.sum() - n_units) / n_classes
    doubt = _CONSTANT_WITHIN_ERRORS * np.sqrt(noise * n_bins * (1 - 1 / n_classes))
    return bool(others <= doubt + 1e-3 * n_units and doubt < 0.1 * n_units)
