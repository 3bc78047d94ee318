"""Additive noise that hides a bounded shift: Gaussian, and radial Laplace."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import erfcx

from ..accounting._delta import check_delta

# Relative allowances for rounding, both applied on the side of more noise.
_ERFCX_ERROR = 1e-14
_MARGIN = 1 + 1e-12

_SQRT2 = math.sqrt(2)


@lru_cache(maxsize=256)
def gaussian_multiplier(epsilon: float, delta: float) -> float:
    """Return the Gaussian noise that hides a shift of unit length.

    This is the analytic Gaussian mechanism of Balle and Wang (2018). Rounding
    errs towards more noise.

    Parameters
    ----------
    epsilon : float
        Positive. ``inf`` needs no noise.
    delta : float
        Strictly between 0 and 1.

    Returns
    -------
    multiplier : float
        The smallest standard deviation, per unit of Euclidean sensitivity, that is
        (``epsilon``, ``delta``)-indistinguishable.

    See Also
    --------
    gaussian_epsilon : The inverse.

    Examples
    --------
    >>> from skunlearn.mechanisms import gaussian_multiplier
    >>> round(gaussian_multiplier(1.0, 1e-5), 4)
    3.7306
    """
    if not epsilon > 0:
        raise ValueError(f"epsilon must be positive; got {epsilon!r}.")
    check_delta(delta, may_be_zero=False)
    if math.isinf(epsilon):
        return 0.0

    # Search on a, not on the multiplier: 1/(2z) - epsilon*z cancels at large epsilon.
    root = _SQRT2 * math.sqrt(epsilon)
    a = _last_safe(lambda a: _meets(delta, a, math.hypot(a, root)))
    b = math.hypot(a, root)
    return _MARGIN * (1 / (a + b) if a > 0 else (b - a) / epsilon / 2)


@lru_cache(maxsize=256)
def gaussian_epsilon(multiplier: float, delta: float) -> float:
    """Return the epsilon that Gaussian noise gives to a shift of unit length.

    Rounding errs towards a larger epsilon.

    Parameters
    ----------
    multiplier : float
        The standard deviation per unit of Euclidean sensitivity. 0 gives ``inf``.
    delta : float
        Strictly between 0 and 1.

    Returns
    -------
    epsilon : float
        The smallest epsilon that holds at ``delta``.

    See Also
    --------
    gaussian_multiplier : The inverse.

    Examples
    --------
    >>> from skunlearn.mechanisms import gaussian_epsilon
    >>> round(gaussian_epsilon(3.7306, 1e-5), 3)
    1.0
    """
    if not multiplier >= 0:
        raise ValueError(f"multiplier must not be negative; got {multiplier!r}.")
    check_delta(delta, may_be_zero=False)
    if multiplier == 0:
        return math.inf

    shift = _MARGIN / float(multiplier)
    a = _last_safe(lambda a: a <= shift / 2 and _meets(delta, a, shift - a))
    return shift * (shift / 2 - a) * _MARGIN


def radial_laplace(
    shape: int | tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Draw an array with density proportional to exp(-|v|), |v| its Euclidean norm.

    Scaled by ``tau / epsilon``, it hides a shift of length ``tau`` with delta = 0.
    Each of its d entries has variance d + 1.
    """
    direction = rng.standard_normal(shape)
    return direction * (rng.standard_gamma(direction.size) / np.linalg.norm(direction))


def _meets(delta: float, a: float, b: float) -> bool:
    """Tell whether Phi(a) - exp(epsilon) Phi(-b) is at most ``delta``.

    Here a = 1/(2z) - epsilon*z and b = 1/(2z) + epsilon*z. As b^2 - a^2 = 2*epsilon,
    both terms share the factor exp(-a^2/2), and exp(epsilon) is never formed.
    """
    gap = erfcx(-a / _SQRT2) * (1 + _ERFCX_ERROR) - erfcx(b / _SQRT2)
    return math.log(gap / 2) - a * a / 2 <= math.log(delta)


def _last_safe(is_safe: Callable[[float], bool]) -> float:
    """Bisect for the largest safe a. Phi(-40) is below any float, and Phi(10) is 1."""
    safe, unsafe = -40.0, 10.0
    while safe < (middle := (safe + unsafe) / 2) < unsafe:
        if is_safe(middle):
            safe = middle
        else:
            unsafe = middle
    return safe
