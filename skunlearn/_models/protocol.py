"""What a gradient-based solver needs of a model.

A model is an architecture. Its trainable weights are one flat float64 vector that the
solver owns, so noise, projection and optimisers never need to know about layers.
"""

from typing import Any, Protocol

import numpy as np

from .clipping import Limit


class ForwardPass(Protocol):
    """A batch's outputs, and the way back from them to the weights.

    ``errors[i]`` is the gradient of row i's objective with respect to ``outputs[i]``.
    Take one gradient from a pass, and take it before the weights change.
    """

    outputs: np.ndarray

    def gradient_sum(self, errors: np.ndarray) -> np.ndarray:
        """Sum the rows' gradients with respect to the weights."""

    def clipped_gradient_sum(
        self, errors: np.ndarray, max_norm: Limit, units: np.ndarray | None = None
    ) -> np.ndarray:
        """Sum the gradients, after clipping each row's or each unit's to `max_norm`.

        `units` numbers the owner of each row 0, 1, 2, ... in non-decreasing order.
        A row or unit whose gradient overflows contributes nothing.
        """


class Model(Protocol):
    """A function from rows to `n_outputs` numbers each."""

    n_outputs: int
    n_weights: int

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Draw starting weights, without looking at any data."""

    def state(self) -> dict[str, np.ndarray]:
        """Copy out whatever the outputs depend on besides the trainable weights."""

    def outputs(self, weights: np.ndarray, X: Any) -> np.ndarray:
        """Predict an array of shape (rows, n_outputs)."""

    def forward(self, weights: np.ndarray, X: Any, *, per_row: bool) -> ForwardPass:
        """Run a training batch. Only a `per_row` pass is sure to allow clipping."""
