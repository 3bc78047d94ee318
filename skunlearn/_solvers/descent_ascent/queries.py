"""Every reading of the rows. Each is a bounded sum over units, plus noise.

A unit is a row or, where `owners` is given, all rows of one id. No method here returns
anything without noise, so the privacy proof needs to look at no other file.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._models.losses import log_loss_errors, predicted_codes, probabilities
from ..._models.network import squared_row_norms
from ..._models.protocol import ForwardPass, Model
from ..sgd import noise
from ..sgd.batches import PoissonSampler
from .calibration import KNOTS, TEMPERATURES, log_odds
from .plan import ERROR_CAP, Plan
from .system import RateSystem

_ROWS_AT_A_TIME = 4096
_LEAST_LIMIT = 1e-9


class CellObjective(NamedTuple):
    """What a row minimises: a weighted cross-entropy, plus a term linear in the logits.

    Each field has one entry for each cell.
    """

    targets: np.ndarray
    weights: np.ndarray
    slopes: np.ndarray


def add_laplace(
    values: np.ndarray, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Return `values` plus independent Laplace noise in every entry."""
    return values + rng.laplace(0.0, scale, values.shape)


class PrivateQueries:
    """The rows, behind the mechanisms that a `Plan` accounts for.

    `cells` is ``group * n_classes + label`` for each row, and `owners` numbers the ids
    from 0.
    """

    def __init__(
        self,
        model: Model,
        X: Any,
        cells: np.ndarray,
        owners: np.ndarray | None,
        system: RateSystem,
        plan: Plan,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._X, self._cells = model, X, cells
        self._system, self._plan, self._rng = system, plan, rng
        self._sampler = PoissonSampler(len(cells), plan.sampling_rate, owners)
        # An id's rows share the weight of one row.
        self._shares = None if owners is None else 1.0 / np.bincount(owners)[owners]

    def centred_log_norm(self, half_range: float) -> float:
        """Sum log |(row, 1)| - `half_range`, with each term clipped to that range."""
        total = 0.0
        for chunk in self._chunks():
            squares = squared_row_norms(self._X[chunk].astype(np.float64, copy=False))
            terms = np.clip(np.log1p(squares) / 2 / half_range - 1.0, -1.0, 1.0)
            total += np.sum(
                terms if self._shares is None else terms * self._shares[chunk]
            )
        scale = self._plan.noise["row norm"].multiplier
        return half_range * noise.add_gaussian(np.array([total]), scale, self._rng)[0]

    def plain_step(self, weights: np.ndarray, clip_norm: float) -> np.ndarray:
        """Sum a batch's clipped gradients of the log loss."""
        rows, units, forward = self._batch(weights)
        labels = self._cells[rows] % self._system.n_classes
        errors = log_loss_errors(forward.outputs, labels)
        total = forward.clipped_gradient_sum(errors, clip_norm, units)
        scale = self._plan.noise["steps"].multiplier * clip_norm
        return noise.add_gaussian(total, scale, self._rng)

    def constrained_step(
        self,
        step: int,
        weights: np.ndarray,
        clip_norm: float,
        objective: CellObjective,
        shift: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sum a batch's clipped gradients of `objective`, and count its predictions.

        The predictions are those of the logits plus `shift`.
        """
        gradient_noise, histogram_noise = self._plan.step_multipliers(step)
        rows, units, forward = self._batch(weights)
        errors, limits = _errors_and_limits(
            forward.outputs, self._cells[rows], objective
        )
        if units is not None:
            limits = np.bincount(units, limits) / np.bincount(units)
        limits = clip_norm * np.clip(limits, _LEAST_LIMIT, 1.0)
        outputs = forward.outputs
        total = forward.clipped_gradient_sum(errors, limits, units)
        gradient = noise.add_gaussian(total, gradient_noise * clip_norm, self._rng)
        if self._plan.histogram_noise == "laplace":
            # It is accounted for as a second mechanism, so it needs its own batch.
            rows, _, forward = self._batch(weights)
            outputs = forward.outputs
        counts = self._count(rows, outputs + shift)
        return gradient, self._blur(counts, self._plan.histogram_noise, histogram_noise)

    def census(self, weights: np.ndarray) -> np.ndarray:
        """Count the predictions for all rows."""
        counts: Any = sum(
            self._count(chunk, self._model.outputs(weights, self._X[chunk]))
            for chunk in self._chunks()
        )
        record = self._plan.noise["census"]
        return self._blur(counts, record.distribution, record.multiplier)

    def score_histograms(
        self, weights: np.ndarray, temperature: float, share: float
    ) -> tuple[np.ndarray, float]:
        """For each logit, count the rows by whether they have its label, and by score.

        It spends a `share` of the plan's "scores", and also returns the noise's size.
        """
        n_logits, n_knots = self._model.n_outputs, len(KNOTS)
        counts, logits = np.zeros(n_logits * 2 * n_knots), np.arange(n_logits)
        for outputs, labels, shares in self._scored(weights):
            places = np.interp(log_odds(outputs / temperature), KNOTS, range(n_knots))
            below = np.minimum(places.astype(np.intp), n_knots - 2)
            has_label = labels == (logits if n_logits > 1 else 1)
            entries = ((2 * logits + has_label) * n_knots + below).ravel()
            for step, parts in enumerate((1.0 + below - places, places - below)):
                counts += np.bincount(
                    entries + step, (parts * shares).ravel(), len(counts)
                )
        # A unit adds a weight of 1 to each logit's histogram.
        scale = self._plan.noise["scores"].multiplier * math.sqrt(n_logits / share)
        histograms = counts.reshape(n_logits, 2, n_knots)
        return noise.add_gaussian(histograms, scale, self._rng), scale

    def overconfidence(
        self, weights: np.ndarray, share: float
    ) -> tuple[np.ndarray, float]:
        """At each temperature, sum the predictions' probabilities, less the right ones.

        It spends a `share` of the plan's "scores", and also returns the noise's size.
        """
        totals = np.zeros(len(TEMPERATURES))
        for outputs, labels, shares in self._scored(weights):
            sure = np.column_stack(
                [probabilities(outputs / each).max(axis=1) for each in TEMPERATURES]
            )
            is_right = predicted_codes(outputs)[:, np.newaxis] == labels
            totals += np.sum(shares * (np.nan_to_num(sure) - is_right), axis=0)
        # A unit adds between -1 and 1 to each total.
        scale = self._plan.noise["scores"].multiplier * math.sqrt(len(totals) / share)
        return noise.add_gaussian(totals, scale, self._rng), scale

    def _scored(self, weights: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield all rows' logits in chunks, with their labels and shares as columns."""
        for chunk in self._chunks():
            labels = self._cells[chunk, np.newaxis] % self._system.n_classes
            shares = np.ones(1) if self._shares is None else self._shares[chunk]
            outputs = self._model.outputs(weights, self._X[chunk])
            yield outputs.astype(np.float64), labels, shares[:, np.newaxis]

    def _chunks(self) -> list[slice]:
        starts = range(0, len(self._cells), _ROWS_AT_A_TIME)
        return [slice(start, start + _ROWS_AT_A_TIME) for start in starts]

    def _batch(self, weights: np.ndarray) -> tuple[np.ndarray, Any, ForwardPass]:
        rows, units = self._sampler.draw(self._rng)
        return rows, units, self._model.forward(weights, self._X[rows], per_row=True)

    def _count(self, rows: Any, outputs: np.ndarray) -> np.ndarray:
        shares = None if self._shares is None else self._shares[rows]
        return self._system.histogram(
            self._cells[rows], predicted_codes(outputs), shares
        )

    def _blur(self, counts: np.ndarray, law: str, scale: float) -> np.ndarray:
        if law == "laplace":
            return add_laplace(counts, scale, self._rng)
        return noise.add_gaussian(counts, scale, self._rng)


def _errors_and_limits(
    logits: np.ndarray, cells: np.ndarray, objective: CellObjective
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's gradient in its logits, and its share of the clipping norm.

    Clipping every row to one norm would undo the weights, and with them a constraint's
    pull. So a row is first capped, then weighted, and its limit shrinks with it.
    """
    targets, weights, slopes = objective
    limits = weights + np.sqrt(np.einsum("ij,ij->i", slopes, slopes))
    if logits.shape[1] == 1:
        errors = 0.5 + 0.5 * np.tanh(logits / 2) - targets.take(cells, axis=0)
        lengths = np.abs(errors[:, 0])
    else:
        errors = probabilities(logits) - targets.take(cells, axis=0)
        lengths = np.sqrt(np.einsum("ij,ij->i", errors, errors))
    errors *= (weights.take(cells) / np.maximum(lengths, ERROR_CAP))[:, np.newaxis]
    errors += slopes.take(cells, axis=0)
    return ERROR_CAP * errors, limits.take(cells)
