"""The core swap of Regehr, Kamath and Lowy (2026): its tuning, and its draw."""

from __future__ import annotations

import math
from functools import lru_cache
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.special import expit

from .._random import RandomStateLike, seed_from

# Raising the radius or the halo's probability only lowers the density ratio. These
# floors keep the core wider than rounding, and the halo drawable from 53 bits.
_MIN_RADIUS = 1e-6
_MIN_HALO_PROBABILITY = 2.0**-40
_MARGIN = 1 + 1e-9

# A wider core has a risk above 5, and the narrowest core never has one above 2.001.
_MAX_RADIUS = 4.0

# Retraining has a risk of 1, and a swap draws twice: in fit, and in unlearn.
BREAK_EVEN_RISK = 0.5


class CoreSwapTuning(NamedTuple):
    """The shape of a core swap, in units of its reach.

    Attributes
    ----------
    radius : float
        The core's radius. The halo's is ``1 + radius``.
    halo_probability : float
        How often a release comes from the halo.
    risk : float
        The worst mean squared distance from a release to an anchor within reach.
        Retraining scores 1.

    Examples
    --------
    >>> from skunlearn.mechanisms import core_swap_tuning
    >>> radius, halo_probability, risk = core_swap_tuning(epsilon=10, dimension=2)
    >>> round(radius, 3), round(halo_probability, 4), round(risk, 4)
    (0.112, 0.0045, 0.0135)
    """

    radius: float
    halo_probability: float
    risk: float


@lru_cache(maxsize=256)
def core_swap_tuning(epsilon: float, dimension: int) -> CoreSwapTuning:
    """Return the core swap of least risk for a budget and a dimension.

    Parameters
    ----------
    epsilon : float
        The bound on the log density ratio. Positive.
    dimension : int
        How many numbers are released.

    Returns
    -------
    tuning : CoreSwapTuning
        The core's radius, the halo's probability, and the risk that they give.
    """
    if not epsilon > 0:
        raise ValueError(f"epsilon must be positive; got {epsilon!r}.")
    if not isinstance(dimension, Integral) or dimension < 1:
        raise ValueError(f"dimension must be a positive integer; got {dimension!r}.")

    log_gain = epsilon + math.log(-math.expm1(-epsilon))  # log(exp(epsilon) - 1)
    spread = dimension / (dimension + 2)  # mean squared length in the unit ball

    # The risk can have two local minima, so zoom in on a grid and do not descend.
    low, high = _MIN_RADIUS, _MAX_RADIUS
    for _ in range(4):
        radius = np.geomspace(low, high, 513)
        halo = expit(dimension * np.log1p(1 / radius) - log_gain)
        halo = np.clip(halo * _MARGIN, _MIN_HALO_PROBABILITY, 1)
        risk = (1 - halo) * spread * radius**2 + halo * (1 + spread * (1 + radius) ** 2)
        best = int(risk.argmin())
        low, high = radius[max(best - 1, 0)], radius[min(best + 1, radius.size - 1)]
    return CoreSwapTuning(float(radius[best]), float(halo[best]), float(risk[best]))


def should_swap(mechanism: str, epsilon: float, dimension: int) -> bool:
    """Turn an estimator's ``mechanism`` into a decision: swap, or release exactly."""
    if mechanism == "auto":
        return core_swap_tuning(epsilon, dimension).risk < BREAK_EVEN_RISK
    return mechanism == "swap"


def swap_offset(
    displacement: np.ndarray, epsilon: float, reach: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw release minus optimum, given anchor minus optimum, both whitened.

    Any shape will do: the norm is that of the flattened array.
    """
    if not 0 < reach < math.inf:
        raise ValueError(f"reach must be positive and finite; got {reach!r}.")
    radius, halo_probability, _ = core_swap_tuning(epsilon, displacement.size)

    # The uniform is a multiple of 2**-53 that can be 0, so this rounds the odds up.
    in_halo = rng.random() < halo_probability
    ball = _uniform_in_ball(displacement.size, rng).reshape(displacement.shape)
    if in_halo:
        return ball * ((1 + radius) * reach)

    with np.errstate(over="ignore", invalid="ignore"):
        centre = displacement / np.float64(reach)
        length = math.sqrt(np.vdot(centre, centre))
    if not math.isfinite(length):  # Any anchor is allowed, so fall back on the optimum.
        return ball * (radius * reach)
    return (centre / max(length, 1.0) + radius * ball) * reach


def core_swap(
    optimum: ArrayLike,
    anchor: ArrayLike,
    *,
    epsilon: float,
    reach: float,
    metric: ArrayLike | None = None,
    random_state: RandomStateLike = None,
) -> np.ndarray:
    """Release weights near ``anchor`` whose law hardly depends on ``anchor``.

    Solve your problem on the retained rows, and pass the solution as ``optimum``.
    For any two anchors, the densities of the release differ by a factor of at most
    ``exp(epsilon)``. So release ``core_swap(optimum, optimum, ...)`` after training,
    and ``core_swap(optimum, old_weights, ...)`` after a deletion: the two are then
    ``epsilon``-indistinguishable.

    That holds only if ``optimum``, ``reach`` and ``metric`` are computed from the
    retained rows alone. A solver that starts from the old weights and stops early
    breaks it.

    Parameters
    ----------
    optimum : array-like
        The exact minimiser on the retained rows.
    anchor : array-like of the shape of ``optimum``
        Where the release should stay, usually the weights before the deletion.
    epsilon : float
        Positive. The swap beats releasing ``optimum`` only where this is well above
        ``optimum.size``: see :func:`core_swap_tuning`.
    reach : float
        How far from ``optimum``, in the metric, the release may follow the anchor.
        It affects accuracy, and never the guarantee.
    metric : array-like of shape (p,) or (p, p), default=None
        A positive definite matrix M, or its diagonal, where p is the length of the
        last axis of ``optimum``. Lengths are ``sqrt(v @ M @ v)``, with the squares
        summed over any other axes. The loss's Hessian is the natural choice. None is
        the Euclidean metric.
    random_state : int, Generator or RandomState, default=None
        None draws from the operating system's entropy. Whoever knows a seed can
        subtract the noise.

    Returns
    -------
    release : ndarray of the shape of ``optimum``
        The weights to publish.

    References
    ----------
    Regehr, Kamath and Lowy (2026), arXiv 2606.01527.

    Examples
    --------
    >>> from skunlearn.mechanisms import core_swap
    >>> core_swap([0.0, 0.0], [0.3, 0.4], epsilon=40, reach=1, random_state=0).round(2)
    array([0.3, 0.4])
    """
    optimum = _finite_array(optimum, "optimum")
    anchor = _finite_array(anchor, "anchor")
    if anchor.shape != optimum.shape:
        raise ValueError(
            f"anchor has shape {anchor.shape}, but optimum has shape {optimum.shape}."
        )
    if not isinstance(random_state, np.random.Generator):
        random_state = seed_from(random_state)
    rng = np.random.default_rng(random_state)

    displacement = np.atleast_1d(anchor - optimum)
    displacement = displacement.reshape(-1, displacement.shape[-1])
    root = _metric_root(metric, displacement.shape[1])
    if root.ndim == 1:
        offset = swap_offset(displacement * root, epsilon, reach, rng) / root
    else:
        offset = swap_offset(displacement @ root.T, epsilon, reach, rng)
        offset = solve_triangular(root, offset.T).T
    return optimum + offset.reshape(optimum.shape)


def _uniform_in_ball(dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Drop two coordinates of a point on a sphere.

    The usual radius U**(1/d) could never fall below 2**(-53/d), which would leave a
    hole in the halo just where a core can lie.
    """
    point = rng.standard_normal(dimension + 2)
    return point[:dimension] / math.sqrt(point @ point)


def _finite_array(values: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(values, dtype=np.float64)
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"{name} must hold at least one number, and no NaN or inf.")
    return array


def _metric_root(metric: ArrayLike | None, size: int) -> np.ndarray:
    """Return the upper triangular R with M = R.T @ R, or its diagonal."""
    if metric is None:
        return np.ones(size)
    metric = _finite_array(metric, "metric")
    if metric.shape not in {(size,), (size, size)}:
        raise ValueError(
            f"metric must have shape ({size},) or ({size}, {size}), to match the last "
            f"axis of optimum; got {metric.shape}."
        )
    message = (
        "metric must be symmetric and positive definite: along a direction of no "
        "length, the anchor would pass unclipped. Add your penalty to it."
    )
    diagonal = metric if metric.ndim == 1 else metric.diagonal()
    if diagonal.min() <= 0:
        raise ValueError(message)
    scale = np.sqrt(diagonal)
    if metric.ndim == 1:
        return scale
    if (np.abs(metric - metric.T) > 1e-6 * np.outer(scale, scale)).any():
        raise ValueError(message)
    try:
        return cholesky(metric)
    except LinAlgError as error:
        raise ValueError(message) from error
