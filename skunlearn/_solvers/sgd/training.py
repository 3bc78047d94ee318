"""Stochastic gradients of an objective, and the loop that follows them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._models.clipping import project
from ..._models.network import squared_row_norms
from ..._models.protocol import ForwardPass, Model
from ..._rows import Rows
from . import noise
from .batches import Batch
from .optimizers import Optimizer

Gradient = Callable[[np.ndarray], np.ndarray]

# Hours for the smallest model, and fifty times the most that is ever chosen unasked.
MOST_STEPS = 10**8

_DIVERGED = 1e12
_STEPS_BETWEEN_CHECKS = 64


@dataclass(frozen=True)
class Objective:
    """A model's loss on some rows. Each method gives one kind of gradient.

    `errors` maps a batch's outputs and targets to the loss's gradient in the outputs.
    """

    model: Model
    rows: Rows
    errors: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def mean(self, batches: Iterator[np.ndarray]) -> Gradient:
        """Average the rows' gradients."""

        def gradient(weights: np.ndarray) -> np.ndarray:
            rows = next(batches)
            forward, errors = self._run(
                weights, self.rows.take("X", rows), rows, per_row=False
            )
            return forward.gradient_sum(errors / len(rows))

        return gradient

    def damped(self, batches: Iterator[np.ndarray], data_norm: float) -> Gradient:
        """Weigh down long rows, which bounds a linear model's curvature and slope."""
        limit = data_norm**2

        def gradient(weights: np.ndarray) -> np.ndarray:
            rows = next(batches)
            X = self.rows.take("X", rows).astype(np.float64, copy=False)
            forward, errors = self._run(weights, X, rows, per_row=False)
            shares = limit / np.maximum(squared_row_norms(X) + 1.0, limit) / len(rows)
            return forward.gradient_sum(errors * shares[:, np.newaxis])

        return gradient

    def clipped(self, batches: Iterator[np.ndarray], max_norm: float) -> Gradient:
        """Average the rows' gradients, each clipped to `max_norm`."""

        def gradient(weights: np.ndarray) -> np.ndarray:
            rows = next(batches)
            forward, errors = self._run(
                weights, self.rows.take("X", rows), rows, per_row=True
            )
            return forward.clipped_gradient_sum(errors, max_norm) / len(rows)

        return gradient

    def private(
        self,
        batches: Iterator[Batch],
        max_norm: float,
        multiplier: float,
        divisor: float,
        rng: np.random.Generator,
    ) -> Gradient:
        """Clip, sum and add noise, as DP-SGD does. `divisor` must be public."""

        def gradient(weights: np.ndarray) -> np.ndarray:
            rows, units = next(batches)
            forward, errors = self._run(
                weights, self.rows.take("X", rows), rows, per_row=True
            )
            total = forward.clipped_gradient_sum(errors, max_norm, units)
            return noise.add_gaussian(total, multiplier * max_norm, rng) / divisor

        return gradient

    def _run(
        self, weights: np.ndarray, X: Any, rows: np.ndarray, *, per_row: bool
    ) -> tuple[ForwardPass, np.ndarray]:
        forward = self.model.forward(weights, X, per_row=per_row)
        return forward, self.errors(forward.outputs, self.rows.take("y", rows))


def tapered(peak: float, n_steps: int, warm_up: float = 0.0) -> Iterator[float]:
    """Yield step sizes that fall to zero, after rising for a `warm_up` share."""
    rise = max(warm_up * n_steps, 1.0)
    for step in range(n_steps):
        yield float(peak) * min((step + 1) / rise, 1.0 - step / n_steps)


def descend(
    start: np.ndarray,
    gradient: Gradient,
    optimizer: Optimizer,
    learning_rates: Iterable[float],
    *,
    alpha: float,
    radius: float = np.inf,
    step_done: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """Take one step for each learning rate, and return the last iterate.

    The penalty is ``alpha / 2 * |w|^2``. Every iterate, `start` included, is projected
    into the ball of `radius`. Only the iterates are checked, so with noisy gradients an
    error tells nothing more of the rows than the noisy sums do.
    """
    weights = start.copy()
    is_bounded = np.isfinite(radius)
    with np.errstate(all="ignore"):
        if is_bounded:
            project(weights, radius)
        for step, learning_rate in enumerate(learning_rates, start=1):
            slope = gradient(weights)
            if alpha:
                slope += alpha * weights
            optimizer.learning_rate = learning_rate
            optimizer.step(weights, slope)
            if is_bounded:
                project(weights, radius)
            if step % _STEPS_BETWEEN_CHECKS == 0:
                _check_sane(weights)
            step_done()
    _check_sane(weights)
    return weights


def _check_sane(weights: np.ndarray) -> None:
    if not np.abs(weights).max() < _DIVERGED:
        raise ValueError(
            "Training diverged: the weights are no longer of a sane size. Scale the "
            "features, or lower the learning rate or the clipping norm."
        )
