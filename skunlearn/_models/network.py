"""A fully connected network in NumPy. With no hidden layer it is a linear model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils.extmath import row_norms

from .clipping import Limit, clip_factors

# Each activation, applied in place, and its derivative in terms of its own value.
ACTIVATIONS: dict[str, tuple[Any, Any]] = {
    "identity": (lambda z: z, lambda a: 1.0),
    "logistic": (lambda z: expit(z, out=z), lambda a: a * (1.0 - a)),
    "relu": (lambda z: np.maximum(z, 0.0, out=z), lambda a: a > 0.0),
    "tanh": (lambda z: np.tanh(z, out=z), lambda a: 1.0 - a * a),
}

_PREDICTION_CELLS = 2**22
# An id's gradient counts as at least this share of its rows' own. Huge rows that cancel
# would otherwise pass unclipped, and round away the other ids' part of the sum.
_LEAST_SHARE_OF_ROWS = 1e-8


class Network:
    """Dense layers of the given widths, from the features to the outputs."""

    def __init__(self, widths: Sequence[int], activation: str = "relu") -> None:
        self.widths = tuple(int(width) for width in widths)
        self.activate, self.slope = ACTIVATIONS[activation]
        self.n_outputs = self.widths[-1]
        self._shapes = [(a + 1, b) for a, b in pairwise(self.widths)]
        ends = np.cumsum([0] + [a * b for a, b in self._shapes]).tolist()
        self._spans = [slice(start, stop) for start, stop in pairwise(ends)]
        self.n_weights = ends[-1]

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """View flat weights as one matrix a layer, with the biases as its last row."""
        return [
            weights[span].reshape(shape)
            for span, shape in zip(self._spans, self._shapes, strict=True)
        ]

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        """Start a linear model at zero, and a network by Glorot's uniform rule."""
        weights = np.zeros(self.n_weights)
        if len(self._shapes) > 1:
            for layer in self.layers(weights):
                limit = np.sqrt(6.0 / (sum(layer.shape) - 1))
                layer[:-1] = rng.uniform(-limit, limit, layer[:-1].shape)
        return weights

    def state(self) -> dict[str, np.ndarray]:
        return {}

    def outputs(self, weights: np.ndarray, X: Any) -> np.ndarray:
        widest = max(self.widths[1:] if sparse.issparse(X) else self.widths)
        chunk = max(1, _PREDICTION_CELLS // widest)
        return np.concatenate(
            [
                NetworkPass(self, weights, X[start : start + chunk]).outputs
                for start in range(0, max(X.shape[0], 1), chunk)
            ]
        )

    def forward(self, weights: np.ndarray, X: Any, *, per_row: bool) -> "NetworkPass":
        return NetworkPass(self, weights, X)


class NetworkPass:
    """One batch through a `Network`.

    A row's gradient in a dense layer is the outer product of the layer's input and its
    back-propagated error, so its norm is the product of theirs and it is never built.
    """

    def __init__(self, network: Network, weights: np.ndarray, X: Any) -> None:
        self._network = network
        self._layers = network.layers(weights)
        self._inputs = [X.astype(np.float64, copy=False)]
        for layer in self._layers:
            signal = self._inputs[-1] @ layer[:-1]
            signal += layer[-1]
            if layer is not self._layers[-1]:
                self._inputs.append(network.activate(signal))
        self.outputs: np.ndarray = signal

    def gradient_sum(self, errors: np.ndarray) -> np.ndarray:
        return self._sum(self._inputs, self._back_propagate(errors))

    def clipped_gradient_sum(
        self, errors: np.ndarray, max_norm: Limit, units: np.ndarray | None = None
    ) -> np.ndarray:
        if len(errors) == 0:
            return np.zeros(self._network.n_weights)
        inputs, deltas = self._inputs, self._back_propagate(errors)
        pairs = list(zip(inputs, deltas, strict=True))
        squares: Any = sum(
            (squared_row_norms(a) + 1.0) * squared_row_norms(d) for a, d in pairs
        )
        if units is None:
            factors = clip_factors(squares, max_norm)
        else:
            least = _LEAST_SHARE_OF_ROWS * np.bincount(units, np.sqrt(squares))
            squares = sum(_squared_unit_norms(a, d, units) for a, d in pairs)
            factors = clip_factors(np.maximum(squares, least**2), max_norm)[units]
        if not factors.all():
            # Zero times an overflow is NaN, which would give the row away.
            kept = np.flatnonzero(factors)
            inputs, deltas = [a[kept] for a in inputs], [d[kept] for d in deltas]
            factors = factors[kept]
        return self._sum(inputs, [d * factors[:, np.newaxis] for d in deltas])

    def _back_propagate(self, errors: np.ndarray) -> list[np.ndarray]:
        deltas = [errors]
        for depth in range(len(self._layers) - 1, 0, -1):
            delta = np.dot(deltas[0], self._layers[depth][:-1].T)
            delta *= self._network.slope(self._inputs[depth])
            deltas.insert(0, delta)
        return deltas

    def _sum(self, inputs: list[Any], deltas: list[np.ndarray]) -> np.ndarray:
        total = np.empty(self._network.n_weights)
        ones = np.ones(len(deltas[0]))
        for layer, a, d in zip(
            self._network.layers(total), inputs, deltas, strict=True
        ):
            layer[:-1] = a.T @ d
            layer[-1] = ones @ d
        return total


def squared_row_norms(X: Any) -> np.ndarray:
    """Return each row's squared length, for a dense or CSR matrix."""
    if sparse.issparse(X) and not X.has_canonical_format:
        # Squaring repeated entries one by one would understate the norm.
        X = X.copy()
        X.sum_duplicates()
    return row_norms(X, squared=True)


def _squared_unit_norms(
    inputs: Any, deltas: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Return the squared norm of each unit's gradient in a layer, neuron by neuron."""
    starts = np.searchsorted(units, np.arange(units[-1] + 2))
    summing = sparse.csr_matrix((np.ones(len(units)), np.arange(len(units)), starts))
    squares = squared_row_norms(summing @ deltas)
    for column in np.ascontiguousarray(deltas.T):
        summing.data = column
        squares += squared_row_norms(summing @ inputs)
    return squares
