"""Norm clipping, which bounds what one row or one id can add to a sum."""

import numpy as np

# One limit for all, or one for each row or unit.
Limit = float | np.ndarray


def clip_factors(squared_norms: np.ndarray, max_norm: Limit) -> np.ndarray:
    """Return min(1, max_norm / norm), and 0 where the norm is not finite."""
    factors = max_norm / np.maximum(np.sqrt(squared_norms), max_norm)
    factors[np.isnan(factors)] = 0.0
    return factors


def project(weights: np.ndarray, radius: float) -> None:
    """Move `weights`, in place, to the nearest point of the ball about the origin."""
    norm = np.sqrt(weights @ weights)
    if norm > radius:
        # An overflowing norm is a diverged run: keep it visible, rather than zero it.
        weights *= radius / norm if np.isfinite(norm) else np.nan
