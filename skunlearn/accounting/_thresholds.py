"""What it costs to publish the keys of a histogram, and not only its counts.

A key that only the protected units have gives them away if its noisy count passes the
threshold. The chance of that adds to delta, and the noise accounts for all the rest.
"""

import math

# With little noise, a threshold just above 1 would be lost to rounding.
_LEAST_MARGIN = 0.5


def threshold_for(multiplier: float, chance: float) -> float:
    """Return a count that one unit's key passes with at most this chance."""
    from scipy.special import ndtri

    return 1.0 + max(-float(ndtri(chance)) * multiplier * (1 + 1e-9), _LEAST_MARGIN)


def chance_of_passing(threshold: float, multiplier: float, group_size: int) -> float:
    """Bound the chance that any key passes which only a group's units have."""
    if group_size >= threshold:
        return 1.0
    if multiplier == 0:
        return 0.0

    def one_key(n_units: int) -> float:
        return math.erfc((threshold - n_units) / multiplier / math.sqrt(2)) / 2

    # That is convex below the threshold, so the worst group has a key each, or one.
    return min(max(group_size * one_key(1), one_key(group_size)), 1.0)
