"""Moving the intercepts, which meets a cap that weighting alone cannot.

A cap near zero needs one class to outweigh the rest so far that the noise would drown
them. A shift of the logits costs no signal, and can bring any one rate down to zero.
"""

import numpy as np

from .system import RateSystem

# How far a logit would move for one cap, over a whole run at the peak learning rate.
_TRAVEL = 40.0


class Shifter:
    """Adds up how far each cap on a single rate is missed, into a `shift` of logits."""

    def __init__(self, system: RateSystem, n_steps: int) -> None:
        by_class = np.tile(np.eye(system.n_classes), (len(system.bins_per_pool), 1))
        directions = -(system.weights @ by_class) / system.units[:, np.newaxis]
        directions[(system.pool_weights != 0).sum(axis=1) != 1] = 0.0
        if system.n_classes == 2:
            directions = directions[:, 1:] - directions[:, :1]
        self._directions = system.split(directions.T)[1]
        self._pushes = np.zeros(self._directions.shape[1])
        self._gain = _TRAVEL / n_steps
        self.shift = np.zeros(len(self._directions))

    def observe(self, misses: np.ndarray, schedule: float) -> None:
        """Take how far each cap is above its aim, as a share of its bound."""
        gain = self._gain * np.sqrt(schedule)
        self._pushes = np.maximum(self._pushes + gain * misses.clip(-1, 1), 0.0)
        self.shift = self._directions @ self._pushes
