"""Logistic regression on wide data: Newton's method without a Hessian matrix.

The metric is diagonal. The proof uses a lower bound on the Hessian that is exact on
a few *heavy* columns, the intercept among them, and is the penalty alone on the
rest. doc/guarantees/newton.md derives it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..statistics import HARMLESS_LOSS, Moves, Running
from .algebra import Cholesky, Diagonal, conjugate_gradients, plus_diagonal
from .coordinates import Optimum
from .design import MAX_DENSE_PARAMETERS, Block, check_sums
from .logistic import (
    ROUNDING,
    Goal,
    Loss,
    Problem,
    Search,
    Slope,
    Solution,
    distance_bound,
    slope_terms,
    unprovable,
)
from .metrics import centring, square_terms

_HEAVY_ABOVE_PENALTY = 1e5
_MAX_HEAVY_PARAMETERS = 64
_MAX_GRADIENT_STEPS = 1000
_MAX_LOSS = 1e13
# A preconditioner from an earlier request serves for this many steps.
_TRUSTED_STEPS = 4


class Squares(NamedTuple):
    """A quarter of each column's weighted squares: the metric without its penalty."""

    #: Those, and last the total weight.
    running: Running[np.ndarray]
    #: The greatest ``Σ x² / scales`` of any row.
    longest: float
    scales: np.ndarray

    @property
    def sums(self) -> np.ndarray:
        return self.running.now[:-1]

    @property
    def weight(self) -> float:
        return self.running.now[-1]


class WideCache(NamedTuple):
    """All in terms of the raw features."""

    squares: Squares
    weights: np.ndarray
    preconditioner: np.ndarray | None


def _longest(scales: np.ndarray, block: Block) -> tuple:
    return (block.longest(scales),)


def _squares(problem: Problem, old: Squares | None, moves: Moves | None) -> Squares:
    design = problem.design
    if old is not None and moves is not None:
        blocks = moves.map(design.reading)
        with np.errstate(over="ignore", invalid="ignore"):
            running = old.running.changed(
                blocks.map(lambda b: np.append(*square_terms(b)))
            )
            longest = 0.0 if blocks.added is None else blocks.added.longest(old.scales)
        if (
            running.gross
            < HARMLESS_LOSS * (running.now + np.append(problem.penalty, 0))
        ).all():
            return Squares(running, max(old.longest, longest), old.scales)
    sums, weight = design.reduce(square_terms, operator.add, operator.add)
    check_sums(weight, sums)
    scales = sums + problem.penalty
    (longest,) = design.reduce(partial(_longest, scales), max)
    return Squares(Running(np.append(sums, weight)), longest, scales)


def heavy_columns(
    squares: np.ndarray, penalty: np.ndarray, above: float, limit: int
) -> np.ndarray:
    """Pick the intercept, and the columns on which the penalty is negligible.

    Rounding can decide this choice, so it may shape a proof but never the metric.
    """
    heavy = np.flatnonzero(squares > above * penalty)
    lightness = penalty[heavy] / squares[heavy]
    return np.sort(heavy[np.argsort(lightness, kind="stable")[: max(limit, 4)]])


def _terms(loss: Loss, weights: np.ndarray, heavy: np.ndarray, block: Block) -> tuple:
    """Return the slope, and the Hessian's rows for the heavy columns."""
    logits = block.outputs(weights)
    curvature, columns = loss.curvature(logits), block.columns(heavy)
    rows = []
    for unit in np.eye(loss.n_logits):
        factors = curvature(block.weight[:, None] * unit)
        factors = (columns[:, :, None] * factors[:, None, :]).reshape(len(logits), -1)
        rows.append(block.weighted_sum(factors).reshape(len(heavy), weights.size))
    return *slope_terms(loss, logits, block), np.concatenate(rows)


class _LowerBound:
    """The matrix B with ``vᵀBv = uᵀΛu + ‖e + A⁻¹Cu‖²_A``, which the Hessian dominates.

    e and u are v's heavy and light parts, and A and C the Hessian's rows for e.
    """

    def __init__(
        self, rows: np.ndarray, heavy: np.ndarray, penalty: np.ndarray
    ) -> None:
        self.heavy, self.shape = heavy, (rows.shape[1] // len(penalty), len(penalty))
        self.places = (np.arange(self.shape[0])[:, None] * len(penalty) + heavy).ravel()
        corner = rows[:, self.places] + np.diag(np.tile(penalty[heavy], self.shape[0]))
        try:
            self.root = np.linalg.inv(np.linalg.cholesky(corner))
        except np.linalg.LinAlgError:
            raise unprovable(math.inf, 0.0) from None
        if (corner.diagonal() * self.root.diagonal() ** 2 > _MAX_LOSS).any():
            raise unprovable(math.inf, 0.0)  # heavy columns repeat each other
        self.coupling = self.root @ rows
        self.coupling[:, self.places] = 0
        self.inverse_penalty = self.on_light(penalty)

    def on_light(self, diagonal: np.ndarray) -> np.ndarray:
        """Invert a diagonal on the light columns, and give 0 on the heavy ones."""
        diagonal = diagonal.copy()
        diagonal[self.heavy] = np.inf
        return 1 / diagonal

    def _eliminate(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heavy = self.root @ gradient.ravel()[self.places]
        return heavy, gradient - np.dot(heavy, self.coupling).reshape(self.shape)

    def dual_norm(self, gradient: np.ndarray) -> float:
        return self._length(*self._eliminate(gradient))

    def worst_dual_norm(self, sizes: np.ndarray) -> float:
        """Bound the dual norm of any gradient whose entries are within these sizes."""
        heavy = np.abs(self.root) @ sizes.ravel()[self.places]
        light = sizes + np.dot(heavy, np.abs(self.coupling)).reshape(self.shape)
        return self._length(heavy, light)

    def _length(self, heavy: np.ndarray, light: np.ndarray) -> float:
        return math.sqrt(heavy @ heavy + np.vdot(light * self.inverse_penalty, light))

    def stretch(self, metric: np.ndarray) -> float:
        """Return an f with ``‖v‖_metric ≤ f·‖v‖_B``."""
        scaled = self.coupling * np.tile(self.inverse_penalty, self.shape[0])
        inner = np.eye(len(scaled)) + scaled @ self.coupling.T
        outer = self.root * np.tile(np.sqrt(metric[self.heavy]), self.shape[0])
        on_heavy = np.linalg.eigvalsh(outer.T @ inner @ outer).max(initial=0)
        return math.sqrt(on_heavy + (metric * self.inverse_penalty).max())

    def precondition(self, light_inverse: np.ndarray, residual: np.ndarray) -> Any:
        """Solve with B, but with a better guess than Λ on the light columns."""
        heavy, light = self._eliminate(residual)
        step = (
            light * light_inverse if light_inverse.ndim == 1 else light @ light_inverse
        )
        step.ravel()[self.places] = (heavy - self.coupling @ step.ravel()) @ self.root
        return step


def _mean_hessian(loss: Loss, weights: np.ndarray, block: Block) -> np.ndarray:
    curvature, units = loss.curvature(block.outputs(weights)), np.eye(loss.n_logits)
    trace = sum(curvature(block.weight[:, None] * unit) @ unit for unit in units)
    return block.gram(np.maximum(trace, 0) / loss.n_logits)


def _shared_inverse(problem: Problem, weights: np.ndarray, heavy: np.ndarray) -> Any:
    """Invert the Hessian averaged over the classes, on the light columns.

    This serves where the classes, and not the features, make the problem wide.
    """
    mean = problem.design.sum(partial(_mean_hessian, problem.loss, weights))
    factor = Cholesky.of(plus_diagonal(mean, problem.penalty + 1e-10 * mean.diagonal()))
    if factor is None:
        return None
    root = factor.inverse_factor()
    root[:, heavy] = 0
    return root.T @ root


def _with_curvature(loss: Loss, weights: np.ndarray, block: Block) -> tuple:
    return block, loss.curvature(block.outputs(weights))


def _hessian_times(vector: np.ndarray, prepared: tuple) -> np.ndarray:
    block, curvature = prepared
    return block.weighted_sum(curvature(block.outputs(vector)) * block.weight[:, None])


def _newton_step(
    problem: Problem, slope: Slope, precondition: Callable[..., Any], reduction: float
) -> np.ndarray:
    design = problem.design
    over_blocks = design.prepared(partial(_with_curvature, problem.loss, slope.weights))
    return conjugate_gradients(
        lambda vector: (
            over_blocks(partial(_hessian_times, vector)) + problem.penalty * vector
        ),
        precondition,
        -problem.gradient(slope),
        reduction,
        _MAX_GRADIENT_STEPS,
    )[0]


def solve_wide(
    problem: Problem,
    goal: Goal,
    start: np.ndarray | None,
    cache: WideCache | None,
    moves: Moves | None,
    step_done: Callable[[], None],
) -> Solution:
    """Take Newton steps by conjugate gradients until the distance is proved small."""
    design, loss, penalty = problem.design.held(), problem.loss, problem.penalty
    problem = Problem(design, loss, penalty)
    raw_squares = squares = _squares(problem, cache.squares if cache else None, moves)
    coordinates = centring(problem, squares.sums)
    if not coordinates.is_raw:
        design = design.in_coordinates(coordinates).held()
        problem = Problem(design, loss, penalty)
        squares = _squares(problem, None, None)
    metric = squares.sums + penalty
    limit = _MAX_HEAVY_PARAMETERS // loss.n_logits
    heavy = heavy_columns(squares.sums, penalty, _HEAVY_ABOVE_PENALTY, limit)
    # No row is longer than this under the inverse metric, nor spreads its logits more.
    length = math.sqrt(2 * squares.longest * (squares.scales / metric).max())

    def measure(weights: np.ndarray) -> tuple[Slope, np.ndarray]:
        terms = partial(_terms, loss, weights, heavy)
        *slope, rows = design.reduce(terms, *[operator.add] * 4)
        return Slope(weights, *slope), rows

    start, shared = (cache.weights, cache.preconditioner) if cache else (start, None)
    zero = np.zeros((loss.n_logits, design.n_columns))
    slope, rows = measure(zero if start is None else coordinates.from_raw(start))
    if not problem.value(slope) <= 1.001 * squares.weight * math.log(loss.n_logits + 1):
        slope, rows = measure(zero)  # a huge row bent the start

    search, n_steps = Search(goal, squares.weight), 0
    while True:
        lower = _LowerBound(rows, heavy, penalty)
        stretch = lower.stretch(metric)
        norm = lower.dual_norm(problem.gradient(slope))
        rounding = ROUNDING * math.sqrt(slope.noise) * stretch
        if rounding > norm:  # then look at the rows, which gives a smaller allowance
            sizes = problem.gradient_sizes(slope.weights)
            rounding = min(rounding, ROUNDING * lower.worst_dual_norm(sizes))
        bound = stretch * distance_bound(norm + rounding, stretch * length)
        if search.is_done(problem, slope, bound):
            break
        is_stale = shared is None or n_steps >= _TRUSTED_STEPS
        if design.n_columns <= MAX_DENSE_PARAMETERS and is_stale:
            shared = _shared_inverse(problem, slope.weights, heavy)
        # Scale down only the columns that stand out: most eigenvalues sit at Λ.
        diagonal = np.maximum(penalty, squares.sums * (slope.noise / squares.weight))
        light_inverse = lower.on_light(diagonal) if shared is None else shared
        # Far away a rough step will do, and near the end one that is just enough.
        enough = 0.8 * search.aim / (stretch * (norm + rounding))
        reduction = min(max(enough, min(0.03 * norm, 0.1), 1e-3), 0.5)
        precondition = partial(lower.precondition, light_inverse)
        step = _newton_step(problem, slope, precondition, reduction)
        slope, rows = problem.descend(slope, step, measure)
        n_steps += 1
        step_done()

    optimum = Optimum(search.weights, Diagonal(metric), squares.weight, coordinates)
    cache = WideCache(raw_squares, optimum.release(), shared)
    return Solution(optimum, search.bound, cache)
