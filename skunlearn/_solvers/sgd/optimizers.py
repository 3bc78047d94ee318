"""Rules that turn a gradient into a step. Each updates the weights in place."""

from typing import Protocol

import numpy as np


class Optimizer(Protocol):
    """A step rule. A schedule may change `learning_rate` between steps."""

    learning_rate: float

    def step(self, weights: np.ndarray, gradient: np.ndarray) -> None:
        """Move `weights` against `gradient`."""


class SGD:
    """Gradient steps, with heavy-ball momentum if asked for."""

    def __init__(self, learning_rate: float, momentum: float = 0.0) -> None:
        self.learning_rate = learning_rate
        self._momentum = momentum
        self._velocity: np.ndarray | float = 0.0

    def step(self, weights: np.ndarray, gradient: np.ndarray) -> None:
        if self._momentum:
            gradient = self._velocity = self._momentum * self._velocity + gradient
        weights -= self.learning_rate * gradient


class Adam:
    """Adam (Kingma and Ba 2015)."""

    def __init__(
        self,
        learning_rate: float,
        decays: tuple[float, float] = (0.9, 0.999),
        floor: float = 1e-8,
    ) -> None:
        self.learning_rate = learning_rate
        self._decays = decays
        self._floor = floor
        self._steps = 0

    def step(self, weights: np.ndarray, gradient: np.ndarray) -> None:
        if self._steps == 0:
            self._mean, self._square = np.zeros((2, len(weights)))
        self._steps += 1
        first, second = self._decays
        self._mean += (1.0 - first) * (gradient - self._mean)
        self._square += (1.0 - second) * (gradient * gradient - self._square)
        spread = np.sqrt(self._square / (1.0 - second**self._steps))
        spread += self._floor
        rate = self.learning_rate / (1.0 - first**self._steps)
        weights -= rate * self._mean / spread
