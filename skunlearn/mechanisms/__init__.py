"""Noise mechanisms: numbers in, numbers out, with no knowledge of estimators."""

from ._additive import gaussian_epsilon, gaussian_multiplier
from ._core_swap import (
    CoreSwapTuning,
    core_swap,
    core_swap_tuning,
)

__all__ = [
    "CoreSwapTuning",
    "core_swap",
    "core_swap_tuning",
    "gaussian_epsilon",
    "gaussian_multiplier",
]
