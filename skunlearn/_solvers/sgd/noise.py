"""The one place where gradient-based training draws Gaussian noise.

Call it as ``noise.add_gaussian(...)``, so that a test can watch or break every draw.
"""

import numpy as np


def add_gaussian(
    values: np.ndarray, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Return `values` plus independent noise of deviation `scale` in every entry."""
    noisy = rng.standard_normal(values.shape)
    noisy *= scale
    noisy += values
    return noisy
